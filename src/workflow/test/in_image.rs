//! The smoke test as it runs inside an image: on the image's CUDA libraries, and through each Python in it. The image's
//! own variables are already set, and Python starts with them alone, as the user's programs do.

use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;

use super::python::{PythonTest, find_interpreter, require_frameworks};
use super::{Machine, Options, foreign_root, test_prefix};
use crate::activate::{LD_LIBRARY_PATH, ROOT_VARIABLES};
use crate::error::{Error, ErrorKind, Result};
use crate::image;
use crate::process::Process;
use crate::smoke::{self, Deadline, Part, Report};
use crate::toolkit::Layout;
use crate::workflow::Context;

/// The name of the part that tests the libraries directly.
const LIBRARIES: &str = "cuda";
/// Where NVIDIA's images, conda's images and distributions put CUDA.
const USUAL_ROOTS: [&str; 4] = ["/usr/local/cuda", "/opt/cuda", "/opt/conda", "/usr"];

/// Whether this is the test that `containers/test.sh` and `test --image` start in an image that cudapin built.
pub(super) fn is_our_image(context: &Context) -> bool {
    context.given.project.as_deref() == Some(Path::new(image::HOME))
        && context.given.prefix.as_deref() == Some(Path::new(image::PREFIX))
}

pub(super) fn test(context: &Context, options: &Options, timeout: Duration) -> Result<Report> {
    let machine = Machine::examine(context, options)?;
    context.clean_up_on_interrupt();
    let python = PythonTest { context, options, machine: &machine, deadline: Deadline::after(timeout) };
    if let Some(given) = &options.python {
        return Ok(Report::of_parts(python.of_named(&find_interpreter(context, given)?, None)?));
    }

    let mut parts = Vec::new();
    if options.frameworks.is_empty() {
        let report = test_libraries(context, options, &machine, timeout)?;
        parts.extend(report.map(|report| Part { name: LIBRARIES.to_owned(), python: None, report }));
    }
    let packed = image::packed_interpreters();
    for interpreter in &packed {
        parts.extend(python.of_found(interpreter)?);
    }
    let on_path = ["python3", "python"].iter().find_map(|name| context.process.which(name));
    if packed.is_empty()
        && let Some(interpreter) = on_path
    {
        match python.of_found(&interpreter) {
            Ok(found) => parts.extend(found),
            // A distribution's Python may be too old for the test, and have nothing to do with the image's purpose.
            Err(error) if error.kind == ErrorKind::InvalidInput && !parts.is_empty() => {
                context.reporter().warn(format_args!("No Python framework was tested, because {error}"));
            }
            Err(error) => return Err(error),
        }
    }

    if parts.is_empty() && options.frameworks.is_empty() {
        return Err(Error::invalid_input("found no CUDA in the image, and no Python framework that uses it")
            .hint("If it has a Python that isn't first on its PATH, name that with --python.")
            .hint("If it has CUDA in an unusual folder, set APPTAINERENV_CUDA_HOME to that folder."));
    }
    require_frameworks("the image", &options.frameworks, &parts.iter().map(|part| part.name.as_str()).collect_vec())?;
    if parts.iter().all(|part| part.python.is_none()) {
        return Ok(parts.remove(0).report);
    }
    Ok(Report::of_parts(parts))
}

/// `None` if someone else's image has no CUDA outside its Python's packages.
fn test_libraries(
    context: &Context,
    options: &Options,
    machine: &Machine,
    timeout: Duration,
) -> Result<Option<Report>> {
    if !options.is_guest {
        return test_prefix(context, machine, timeout).map(Some);
    }
    let Some(root) = find_cuda(&context.process) else { return Ok(None) };
    context.reporter().note(format_args!("Testing the CUDA in {}.", root.display()));
    let mut cuda = foreign_root(&root, machine, &context.advice(&context.project()?))?;
    cuda.fixes = smoke::Fixes {
        compiler: "Add one to the image, if it's to build programs".to_owned(),
        machine: "Use an image whose CUDA suits this machine; `cudapin list` shows which releases do".to_owned(),
        glibc: "Use an image with a newer glibc".to_owned(),
    };
    smoke::run(&context.process, cuda, machine.gpu_stages.clone(), timeout).map(Some)
}

fn find_cuda(process: &Process) -> Option<PathBuf> {
    let named = ROOT_VARIABLES.iter().chain(&["CONDA_PREFIX"]).filter_map(|name| process.path(name));
    let mut roots = named.chain(USUAL_ROOTS.map(PathBuf::from)).chain(process.path_list(LD_LIBRARY_PATH));
    // Wheels are tested through the framework that loads them.
    let is_outside_python = |folder: &PathBuf| !folder.iter().any(|name| name == "site-packages");
    roots.find(|root| Layout::of(root).all_folders().iter().any(is_outside_python))
}
