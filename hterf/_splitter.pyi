from enum import IntEnum

class Criterion(IntEnum):
    VARIANCE = 0
    DIFFERENCE = 1
    PRECISION = 2
