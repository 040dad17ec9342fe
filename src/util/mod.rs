//! Small tools that know nothing about CUDA.

pub mod child;
pub mod pipe;
pub mod text;
pub mod yaml;
