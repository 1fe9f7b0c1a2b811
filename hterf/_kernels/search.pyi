from enum import IntEnum

class Role(IntEnum):
    SPLITS = 1
    ESTIMATES = 2
