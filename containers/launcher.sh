#!/bin/sh
# Starts a program that cudapin couldn't give an rpath, with the libraries that were packed for it.
self=$(readlink -f -- "$0")
top=${self%/*/*}
export LD_LIBRARY_PATH="$top/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
exec "$top/libexec/${self##*/}" "$@"
