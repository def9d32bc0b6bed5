"""x"""


def add_flags(p):
    pass


def run(f):
    pass
