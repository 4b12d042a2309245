"""The functions of NumPy and of the array API standard that are not simply an op, each written in ops.

Where one has the name of an op, it takes that op's arguments in their places, and NumPy's further ones by name.
"""
