"""What every operation shares: enums, checks, its declaration, graphs, the dispatch table and programs.

A call goes: public function → `call` → rule → planner → candidate → steps of a `Program` → `Executable` → runner.
"""
