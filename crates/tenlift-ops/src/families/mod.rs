//! A module for each file of the spec, with all the rules of its ops.

pub(crate) mod activation;
pub(crate) mod arithmetic;
pub(crate) mod attention;
pub(crate) mod contraction;
pub(crate) mod convolution;
pub(crate) mod creation;
pub(crate) mod fourier;
pub(crate) mod indexing;
pub(crate) mod linear_algebra;
pub(crate) mod logic;
pub(crate) mod masked;
pub(crate) mod math;
pub(crate) mod matrix_exp;
pub(crate) mod normalization;
pub(crate) mod pooling;
pub(crate) mod random;
pub(crate) mod reduction;
pub(crate) mod resize;
pub(crate) mod rounding;
pub mod sampling;
pub(crate) mod scan;
pub(crate) mod selection;
pub(crate) mod slicing;
pub(crate) mod sorting;
pub(crate) mod view;
