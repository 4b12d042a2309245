//! Runs tenlift's compiled plans.
