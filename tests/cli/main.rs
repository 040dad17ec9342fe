//! The real binary, as a black box. One test program, because each extra one is linked apart.

mod support;

mod archives;
mod cache;
mod catalog;
mod components;
mod concurrency;
mod config;
mod consumers;
mod docs;
mod doctor;
mod download;
mod env;
mod faults;
mod fetch;
mod formats;
mod forward;
mod image;
mod image_bases;
mod init;
mod install;
mod kernel;
mod list;
mod lock;
mod probe;
mod real;
mod real_builds;
mod real_images;
mod real_release;
mod real_shells;
mod rpath;
mod run;
mod slurm;
mod sources;
mod test;
mod verify;
