//! What cudapin 0.1.0 knew, which defines format 1 of the lock.
//!
//! People who share a project may run different versions, so a lock is written as format 1 whenever 0.1.0 can read it.
//! These lists describe a released program. They never change, whatever is added to `manifests/components.yaml`.

use super::{BasePin, Component, Consumer, LockedEnvironment, Package, Request, Source};

/// The components that 0.1.0 accepts in a request.
const SELECTABLE: &[&str] = &[
    "cudart",
    "cublas",
    "nvrtc",
    "curand",
    "cufft",
    "cusparse",
    "cusolver",
    "nvjitlink",
    "cudnn",
    "nccl",
    "nvcc",
    "headers",
    "gcc",
];
/// The internal parts, which 0.1.0 accepts only in a list of packages.
const PARTS: &[&str] =
    &["nvvm", "cccl", "cudart-static", "profiler-api", "binutils", "zstd", "libgomp", "sysroot", "compat"];
/// The packages of an image's default base.
const BASE: &[&str] = &["glibc", "libgcc", "libstdcxx", "bash", "readline", "ncurses", "coreutils", "zlib"];
/// A lock doesn't list the default components in its request, so its format decides which they are.
const DEFAULTS: [Component; 3] = [Component::CUDART, Component::CUBLAS, Component::NVRTC];

pub fn defaults() -> Vec<Component> {
    DEFAULTS.to_vec()
}

pub fn knows_component(component: Component) -> bool {
    [SELECTABLE, PARTS, BASE].iter().any(|names| names.contains(&component.name()))
}

pub fn can_request(component: Component) -> bool {
    SELECTABLE.contains(&component.name())
}

/// Whether 0.1.0 would accept the environment: it knows every name, and finds a package for all that it expects.
pub fn can_read(environment: &LockedEnvironment) -> bool {
    can_parse(environment) && environment.has_each_requested(&DEFAULTS)
}

/// Whether a lock that 0.1.0 can read stays so with this request. It may do without the newer parts that it already does
/// without, but a component that is newly asked for comes with all of its own.
pub fn can_keep(locked: &LockedEnvironment, request: &Request) -> bool {
    let done_without = locked.request.optional_components(locked.cuda);
    let mut parts = request.optional_components(locked.cuda).into_iter();
    can_read(locked) && can_parse_request(request) && parts.all(|it| knows_component(it) || done_without.contains(&it))
}

// The patterns and the `match` below are exhaustive on purpose. A new field or source won't compile until someone has
// decided whether it needs format 2.

pub fn can_parse(environment: &LockedEnvironment) -> bool {
    let LockedEnvironment { name, request, packages, cuda: _, compatibility: _, probed: _, targets: _ } = environment;
    name.is_none() && can_parse_request(request) && packages.iter().all(can_parse_package)
}

pub fn can_parse_request(request: &Request) -> bool {
    let Request { with, versions, without, consumers, source, cuda: _, prefer: _, compat: _ } = request;
    with.iter().chain(without).copied().all(can_request)
        && versions.is_empty()
        && consumers.iter().all(can_parse_consumer)
        && source.iter().copied().all(knows_source)
}

pub fn can_parse_image(pin: &BasePin) -> bool {
    let BasePin { packages, base: _, digests: _ } = pin;
    packages.iter().all(can_parse_package)
}

pub fn can_parse_consumer(consumer: &Consumer) -> bool {
    let Consumer { components, tree, python, static_libraries: _, name: _, ptx: _, note: _ } = consumer;
    tree.is_none() && python.is_none() && components.keys().copied().all(can_request)
}

fn can_parse_package(package: &Package) -> bool {
    knows_component(package.component) && knows_source(package.source)
}

fn knows_source(source: Source) -> bool {
    match source {
        Source::CondaForge | Source::Wheels | Source::Nvidia => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manifest_still_has_every_component_of_format_1() {
        for name in [SELECTABLE, PARTS, BASE].concat() {
            let component = Component::by_name(name).unwrap_or_else(|| panic!("old locks can name {name}"));
            assert!(component.is_selectable() || !can_request(component), "old requests can name {name}");
        }
    }
}
