//! Recipes for `apptainer build` and `docker build`, and the folder of files that they copy from. They run nothing.

use std::io;
use std::path::Path;

use super::folder::write_tree;
use crate::disk;
use crate::error::{Error, Result};
use crate::image::files::{Files, Layer};
use crate::image::oci_json::RunConfig;

/// A marker file, which shows that cudapin made the folder and so may replace it.
pub const MARKER: &str = ".cudapin-recipe";

/// Both recipe templates start with this, which shows that cudapin wrote the file and so may replace it.
pub const HEADER: &str = "# Written by `cudapin image`.";

/// Writes each layer to a subfolder: `cuda`, `app` and, if `with_base` is set, `base`.
pub fn write_files(files: &Files, with_base: bool, folder: &Path) -> io::Result<()> {
    disk::write(&folder.join(MARKER), "cudapin made this folder, and replaces it with the recipe.\n")?;
    let layers = [(Layer::Base, "base"), (Layer::Cuda, "cuda"), (Layer::App, "app")];
    for (layer, name) in layers.into_iter().filter(|(layer, _)| with_base || *layer != Layer::Base) {
        write_tree(&files.only_layers(&[layer]), Path::new("/"), &folder.join(name))?;
    }
    Ok(())
}

/// `%files` follows symlinks when it copies from the host, but not from another stage, so each layer is a stage.
/// Variables, labels and scripts are files in the `app` layer, so none of the user's text is in the recipe.
pub fn definition(files: &Files, registry_base: Option<&str>, folder: &str) -> Result<String> {
    let base = registry_base.map_or_else(
        || format!("Bootstrap: localimage\nFrom: {folder}/base"),
        |name| format!("Bootstrap: docker\nFrom: {name}"),
    );
    let copies = |layer| {
        let layer_files = files.only_layers(&[layer]);
        let top_level = layer_files.iter().filter(|(path, _)| path.parent() == Some(Path::new("/")));
        let lines = top_level.flat_map(|(path, _)| match path.to_string_lossy() {
            // Apptainer adds its own scripts to each stage. Copy ours one by one, so that those don't replace the
            // base's.
            name if name == "/.singularity.d" => {
                layer_files.under(path).filter(|(_, node)| !node.is_folder()).map(|(path, _)| path).collect()
            }
            _ => vec![path],
        });
        let lines = lines.map(|path| {
            match path
                .to_str()
                .filter(|path| path.split('/').skip(1).all(|name| is_plain(name.trim_start_matches('.'))))
            {
                Some(name) => {
                    Ok(format!("    {name} {}/", path.parent().unwrap_or(path).to_string_lossy().trim_end_matches('/')))
                }
                None => Err(Error::usage(format!(
                    "a def recipe can't copy {}, because its path has special characters",
                    path.display()
                ))
                .hint("Copy it into a subfolder such as /opt, or use another format.")),
            }
        });
        lines.collect::<Result<Vec<_>>>().map(|lines| lines.join("\n"))
    };
    let template = include_str!("../../../containers/recipe.def");
    Ok(template
        .replace("@FOLDER@", folder)
        .replace("@BASE@", &base)
        .replace("@CUDA@", &copies(Layer::Cuda)?)
        .replace("@APP@", &copies(Layer::App)?))
}

pub fn is_plain(name: &str) -> bool {
    crate::model::Package::is_plain_name(name)
}

pub fn dockerfile(config: &RunConfig, registry_base: Option<&str>, folder: &str) -> Result<String> {
    let base =
        registry_base.map_or_else(|| format!("FROM scratch\nCOPY {folder}/base/ /"), |name| format!("FROM {name}"));
    let mut lines = Vec::new();
    for (name, value) in config.variables() {
        lines.push(format!("ENV {name}={}", quote(value)?));
    }
    for (name, value) in &config.labels {
        lines.push(format!("LABEL {}={}", quote(name)?, quote(value)?));
    }
    for (instruction, value) in [("WORKDIR", &config.inherited.working_dir), ("USER", &config.inherited.user)] {
        if let Some(value) = value.as_ref().filter(|value| !value.is_empty()) {
            lines.push(format!("{instruction} {}", quote(value)?));
        }
    }
    for (instruction, words) in [("ENTRYPOINT", &config.entrypoint), ("CMD", &config.cmd)] {
        lines.push(format!("{instruction} {}", serde_json::to_string(words).expect("plain data")));
    }
    let template = include_str!("../../../containers/recipe.Dockerfile");
    Ok(template.replace("@FOLDER@", folder).replace("@BASE@", &base).replace("@SETTINGS@", &lines.join("\n")))
}

fn quote(text: &str) -> Result<String> {
    if text.contains(['\n', '\r']) {
        return Err(
            Error::usage(format!("a Dockerfile can't hold the line break in {text:?}")).hint("Use --format oci.")
        );
    }
    Ok(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('$', "\\$")))
}
