# shellcheck shell=sh disable=SC2154
# The rest is the same in every wrapper. Its names have a prefix, so that they change none of the job's variables.

# A script in the container may call a wrapper, and a container can't start another.
if [ -n "${APPTAINER_CONTAINER-}${SINGULARITY_CONTAINER-}" ] && [ -x "$cudapin_program" ]; then
    exec "$cudapin_program" "$@"
fi

cudapin_fail() {
    printf '%s: %s\n' "$0" "$1" >&2
    exit 127
}

[ -r "$cudapin_image" ] ||
    cudapin_fail "can't read $cudapin_image. Put it back, or run cudapin image with --wrappers again."
cudapin_runtime=$(command -v apptainer || command -v singularity) ||
    cudapin_fail "neither apptainer nor singularity is on PATH. On many clusters: module load apptainer"

# Apptainer looks for its helpers on PATH, and a conda environment may have wrappers of the same names.
cudapin_path=
cudapin_rest=${PATH-}:
while [ -n "$cudapin_rest" ]; do
    # shellcheck disable=SC3013 # Every sh on Linux has -ef.
    [ "${cudapin_rest%%:*}" -ef "$cudapin_folder" ] || cudapin_path=$cudapin_path${cudapin_rest%%:*}:
    cudapin_rest=${cudapin_rest#*:}
done
PATH=$cudapin_path$cudapin_folder

# A loaded module sets these for the host's Python, whose packages would come before the image's. The user's own folders stay.
unset PYTHONHOME
cudapin_path=
cudapin_rest=${PYTHONPATH:+$PYTHONPATH:}
while [ -n "$cudapin_rest" ]; do
    case ${cudapin_rest%%:*} in
        */site-packages* | */dist-packages* | */lib/python* | */lib64/python*) ;;
        *) cudapin_path=$cudapin_path${cudapin_rest%%:*}: ;;
    esac
    cudapin_rest=${cudapin_rest#*:}
done
PYTHONPATH=${cudapin_path%:}

cudapin_binds=,${APPTAINER_BIND-},${APPTAINER_BINDPATH-},${SINGULARITY_BIND-},${SINGULARITY_BINDPATH-},
cudapin_added=

# Binds the whole filesystem that a folder is on, such as /scratch, since a job's data is often beside it. If that would
# hide the image's own files, as for /var/spool/job, it binds only the folder itself.
cudapin_bind() {
    cudapin_wanted=${1%/}
    case $cudapin_wanted/ in / | /tmp/* | /var/tmp/* | /dev/* | [!/]*) return ;; esac
    [ -d "$cudapin_wanted" ] || return
    cudapin_top=${cudapin_wanted#/}
    cudapin_top=/${cudapin_top%%/*}
    case $cudapin_unbound in
        *"$cudapin_top/"*) [ "$cudapin_top" != "$cudapin_wanted" ] || return ;;
        *) cudapin_wanted=$cudapin_top ;;
    esac
    # Apptainer splits at these characters, and warns of a folder that is named twice.
    case $cudapin_wanted in *[,:\"\\]*) return ;; esac
    case $cudapin_binds$cudapin_added, in *,"$cudapin_wanted",*) return ;; esac
    cudapin_added=$cudapin_added,$cudapin_wanted
}

if [ -n "${CUDAPIN_BINDS+set}" ]; then
    cudapin_added=,$CUDAPIN_BINDS
else
    for cudapin_each in /scratch /project /projects /data /lustre /gpfs /nfs "${SCRATCH-}" "${WORK-}" "${PROJECT-}" \
        "${TMPDIR-}" "${SLURM_TMPDIR-}" "${SLURM_SUBMIT_DIR-}"; do
        cudapin_bind "$cudapin_each"
    done
    # Apptainer binds the working folder itself. It must not hide the image's files, as /usr/lib would.
    for cudapin_each in "$PWD" "$(pwd -P)"; do
        cudapin_each=${cudapin_each#/}
        cudapin_bind "/${cudapin_each%%/*}"
    done
fi

set -- "$cudapin_image" "$cudapin_program" "$@"
[ -z "${cudapin_added#,}" ] || set -- --bind "${cudapin_added#,}" "$@"
exec "$cudapin_runtime" --quiet exec --nv "$@"
