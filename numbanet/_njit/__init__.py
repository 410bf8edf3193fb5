"""Calls from users' njit code.

    user's code ─▶ frame ─▶ server ─▶ record ─▶ runner
                               └─ on a miss or an error only, with the GIL ─▶ bridge ─▶ public function

What is compiled into the user's function only describes the call in a frame and hands it to the server, so it holds
no address, compiles quickly and can be cached. Checks and choices stay in the operations: there is no second front end.
"""

from . import functions, members, parallel, plans
