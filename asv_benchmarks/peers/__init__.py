"""One module for each library that numbanet is measured beside.

Each has `VERSION` and `cases(workload, threads)`, which returns every way in which a well-informed user might run the
workload in that library, by name, or nothing if the library lacks the operation. The fastest way counts.
"""
