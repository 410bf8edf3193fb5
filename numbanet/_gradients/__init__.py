"""Reverse-mode differentiation, from the gradient rules that the operations declare.

A function runs on stand-ins, and `pull_back` walks its calls from the last to the first. In a plan, the rules add
their calls to the same graph. On arrays, a tape makes each call at once, and runs each rule as a small program.
"""
