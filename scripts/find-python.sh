#!/bin/sh
# Print the path of the interpreter for $VENV. The first of these that is set or exists selects it:
# $PYTHON, the tag of the wheel $PYSPIN, the existing $VENV, .python-version, any supported version.
set -eu
PYTHON=${PYTHON:-} PYSPIN=${PYSPIN:-} VENV=${VENV:-.venv}
min_minor=12 # requires-python in pyproject.toml

exit_with_error() {
    echo "$*" >&2
    exit 1
}

# Print the path of the command $1 if it runs, is supported, and is Python 3.$wheel_minor when that is set.
resolve_python() (
    # A pyenv shim runs only the selected version.
    case $1 in python3.*) export PYENV_VERSION="${1#python}" ;; esac
    "$1" -c '
import sys
min_minor, wheel_minor = sys.argv[1:]
if sys.version_info < (3, int(min_minor)) or wheel_minor not in ("", str(sys.version_info[1])):
    sys.exit(1)
print(sys.executable)' "$min_minor" "$wheel_minor" 2>/dev/null
)

wheel_minor=""
requirement="Plenorig requires Python 3.$min_minor or later"
if [ -n "$PYSPIN" ]; then
    [ -f "$PYSPIN" ] || exit_with_error "PYSPIN=$PYSPIN: no such file"
    wheel_minor=$(basename "$PYSPIN" | sed -n 's/.*-cp3\([0-9][0-9]*\)-[^-]*-[^-]*\.whl$/\1/p')
    [ -n "$wheel_minor" ] || exit_with_error "PYSPIN=$PYSPIN: expected a wheel named like" \
        "spinnaker_python-VERSION-cp312-cp312-PLATFORM.whl; unpack Teledyne's archive and keep the file name"
    [ "$wheel_minor" -ge "$min_minor" ] || exit_with_error \
        "PYSPIN=$PYSPIN is for Python 3.$wheel_minor, but $requirement; download the cp3$min_minor wheel"
    requirement="PYSPIN=$PYSPIN requires Python 3.$wheel_minor"
fi

if [ -n "$PYTHON" ]; then
    resolve_python "$PYTHON" || exit_with_error "PYTHON=$PYTHON does not run or has another version: $requirement"
    exit
fi

resolve_python "$VENV/bin/python" && exit
version=${wheel_minor:+3.$wheel_minor}
version=${version:-$(cat .python-version)}
cd / # In the checkout, pyenv's python3 fails if the version in .python-version is not installed.
for command in "python$version" python3.13 python3.12 python3.15 python3; do
    resolve_python "$command" && exit
done
exit_with_error "$requirement, and none was found. Install Python $version (for example with" \
    "'uv python install $version' or 'pyenv install $version'), or pass PYTHON=path/to/python"
