//! Fusion, the automatic schedule and the memory plan of tenlift.
