//! The plain values that pass between the other modules.

mod changes;
mod component;
mod component_spec;
mod digest;
mod environment_name;
pub mod format_1;
mod library_name;
mod locked;
mod package;
mod package_set;
mod python_record;
mod python_version;
mod request;
mod target;
mod version;
mod version_range;

pub use changes::{Changes, ComponentChange};
pub use component::{Component, Definitions, Kind, Numbering, ScopedName, VersionStyle};
pub use component_spec::ComponentSpec;
pub use digest::{Blake3, Blob, Sha256};
pub use environment_name::EnvironmentName;
pub use library_name::{is_driver_library, is_name_of, major_of, split_library};
pub use locked::{BasePin, LockedEnvironment, TargetField};
pub use package::{Arch, Package, Source, any_component, split_wheel_project};
pub use package_set::PackageSet;
pub use python_record::{FrameworkRecord, PythonRecord};
pub use python_version::PythonVersion;
pub use request::{Compat, Compatibility, Consumer, Prefer, Request, TreeParts};
pub use target::{Gpu, Target};
pub use version::{Capability, CudaRange, CudaVersion, ReleaseVersion, Version, guess_cuda};
pub use version_range::VersionRange;

/// An enum whose values have names in flags and files, read in any letter case.
macro_rules! named_enum {
    ($(#[$doc:meta])* $type:ident, $kind:literal, {
        $($(#[$attribute:meta])* $variant:ident = $name:literal $(| $alias:literal)*,)+
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $type { $($(#[$attribute])* $variant,)+ }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant),+];
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $name,)+ })
            }
        }

        impl std::str::FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                $($(if text.trim().eq_ignore_ascii_case($alias) {
                    return Ok(Self::$variant);
                })*)+
                $crate::util::text::choose($kind, text, &[$($name),+]).map(|index| Self::ALL[index])
            }
        }

        $crate::util::yaml::serde_as_text!($type);
    };
}
pub(crate) use named_enum;
