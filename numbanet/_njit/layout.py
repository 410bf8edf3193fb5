"""The words that users' compiled code, the server and the bridge exchange."""

# Users' disk caches outlive a release, and hold code that knows the symbol, ENTRY, and the layout of frames and views.
# So the symbol, ENTRY and a frame's first three words never change, and any other change needs a new version.
BRIDGE_SYMBOL = "numbanet_bridge"
FRAME_VERSION = 1

# The bridge: the server's address, the slots, the Python functions that it may call, and whose turn it is to go.
# Users' parallel loops call SET_ASIDE and TAKE_OVER themselves, so those keep their places too.
ENTRY, SLOTS, PLAN, EXPLAIN, EVICTIONS, SET_ASIDE, TAKE_OVER, HOLD, BRIDGE_WORDS = range(9)

# A frame is one call, of a plan's RECORD, or of the function that the text at SITE describes. The KEY is the site's
# digest, then its run-time shapes and numbers; for a plan, a spare word and its inputs' sizes.
# VIEWS lists the addresses of the arrays' views, results last.
# Given SHAPES, the server runs nothing and writes the results' shapes there.
VERSION, BRIDGE, SUCCEEDED, RECORD, SITE, KEY, KEY_WORDS, VIEWS, HAS_OUT, SHAPES, FRAME_WORDS = range(11)

# A view is one array: these words, then its sizes, then its strides in bytes.
ADDRESS, ITEMSIZE, NDIM, SIZES = range(4)

# A record is a program that is ready to run. EXPECTED lists each view's number of axes and its sizes.
# NAMED lists whether each input of a plan has a named dtype. Users' code reads that, so it stays first.
# With late numbers it has a TAPE, and IS_LATE says which words of OWN_KEY may differ.
# A plan with open sizes has a record without a TABLE. Its OWN_KEY is the first word of its programs' keys.
NAMED, TABLE, READS_OUT, EXPECTED, RESULT_SIZES, RESULT_AXES, OWN_KEY, IS_LATE, TAPE, IS_GENERAL = range(10)
RECORD_WORDS = 10

# A slot holds one record of the cache. USERS counts the calls that are running it, and is negative while it changes.
USERS, HASH, HELD = range(3)
SLOT_WORDS, SLOT_COUNT = 8, 512

# Failures, besides the runner's own.
WRONG_SHAPE, NEEDS_OUT, NO_MEMORY, WRONG_VERSION = range(-5, -1)
