//! Dtypes, symbolic integers, tensors, targets and errors for tenlift.
