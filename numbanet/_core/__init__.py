"""What every operation shares: enums, argument checks, the dispatch table, programs and plans.

A call goes: public function → `call` → planner → dispatch table → steps of a `Program` → `Executable` → runner.
"""
