//! The real binary, as a black box. One test program, because each extra one is linked apart.

mod support;

mod archives;
mod cache;
mod catalog;
mod concurrency;
mod config;
mod download;
mod env;
mod faults;
mod fetch;
mod image;
mod image_bases;
mod init;
mod install;
mod list;
mod lock;
mod probe;
mod real;
mod real_images;
mod run;
mod sources;
mod test;
mod verify;
