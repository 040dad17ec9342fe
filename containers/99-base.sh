#!/bin/sh
# Apptainer looks for this file by name. Without it, --nv and --env do nothing.
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"
export PS1="Apptainer> "
