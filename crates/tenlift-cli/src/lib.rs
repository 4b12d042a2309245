//! The tenlift command.
