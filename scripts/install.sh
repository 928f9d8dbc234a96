#!/bin/sh
# Create or update $VENV with Plenorig, the extra $1 and the wheel $PYSPIN. The Makefile lists the variables.
set -eu
extra=${1:-} CONSTRAINTS=${CONSTRAINTS:-} PYSPIN=${PYSPIN:-} VENV=${VENV:-.venv}
# zsh and dash do not expand the tilde in `make PYSPIN=~/x.whl`.
case $PYSPIN in \~/*) PYSPIN=$HOME/${PYSPIN#??} ;; esac

get_python_version() {
    "$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null
}

compute_checksum() {
    cat "$@" | cksum
}

python=$(sh scripts/find-python.sh)
version=$(get_python_version "$python")
sh scripts/system-packages.sh "$python"

if [ -f "$VENV/pyvenv.cfg" ] && [ "$(get_python_version "$VENV/bin/python")" != "$version" ]; then
    echo "Recreating $VENV with Python $version."
    "$python" -m venv --clear "$VENV"
elif [ ! -x "$VENV/bin/pip" ]; then
    echo "Creating $VENV with Python $version."
    "$python" -m venv "$VENV"
fi

# Each stamp file holds the checksum of the inputs of the last successful installation.
project_stamp=$VENV/.installed${extra:+-$extra}
project_checksum=$(compute_checksum pyproject.toml ${CONSTRAINTS:+"$CONSTRAINTS"})
wheel_stamp=$VENV/.installed-pyspin
wheel_checksum=${PYSPIN:+$(compute_checksum "$PYSPIN")}
if grep -qsxF "$project_checksum" "$project_stamp" &&
    { [ -z "$PYSPIN" ] || grep -qsxF "$wheel_checksum" "$wheel_stamp"; }; then
    exit
fi

# One pip call, so that the resolver also satisfies the wheel's requirements.
"$VENV/bin/python" -m pip install ${CONSTRAINTS:+--constraint "$CONSTRAINTS"} ${PYSPIN:+"$PYSPIN"} \
    --editable ".${extra:+[$extra]}"
echo "$project_checksum" | tee "$VENV/.installed" >"$project_stamp"
[ -z "$PYSPIN" ] || echo "$wheel_checksum" >"$wheel_stamp"
