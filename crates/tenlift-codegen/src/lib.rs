//! Native code generation for tenlift.

mod image;
pub mod ir;
pub mod link;
pub mod math;
mod portable;

pub use image::Image;
pub use link::Listings;
