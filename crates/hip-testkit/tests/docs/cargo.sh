#!/bin/sh
# Stands in for cargo on the manual's machines, so that the pages use the test build and compile nothing.
set -eu
case "$*" in
"test --workspace") ;; # It is what runs this script.
"install --locked --git file://$PWD --root target/dist hipd hipctl")
    mkdir -p target/dist/bin
    ln -s /run/programs/hipd /run/programs/hipctl target/dist/bin
    ;;
*)
    echo "no stand-in for: cargo $*" >&2
    exit 1
    ;;
esac
