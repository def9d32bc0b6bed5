#!/bin/bash
# Runs on each worker, from the folder that a bundle was unpacked into.
# gcloud repeats a command whose connection dropped, so every verb is safe to repeat.
set -eu

UV_VERSION=0.13.15
PYTHON_VERSION=3.12
LINE_BYTES=1536
POLL_BYTES=1048576

cd -P "$(dirname "$0")"
run=$PWD
root=${run%/runs/*}
environment=$root/environments/$(sha256sum <requirements.txt | cut -c1-16)
host=$(hostname)

# The image's own Python is too old for JAX. It only fetches uv, which brings another.
install() {
    exec 8>"$root/install.lock"
    flock 8
    [ ! -e "$environment/complete" ] || return 0
    local tools=$root/uv-$UV_VERSION
    [ -x "$tools/bin/uv" ] ||
        python3 -m pip install --quiet --upgrade --target "$tools" "uv==$UV_VERSION"
    export UV_PYTHON_PREFERENCE=${UV_PYTHON_PREFERENCE:-only-managed}
    "$tools/bin/uv" venv --quiet --clear --python "$PYTHON_VERSION" "$environment"
    "$tools/bin/uv" pip sync --quiet --python "$environment/bin/python" requirements.txt
    touch "$environment/complete"
}

# The lock on `alive` is held for as long as the run is. Unlike a process id, it ends at a reboot.
alive() { [ -e "$1/alive" ] && ! flock --nonblock --shared "$1/alive" true; }

start() {
    exec 8>"$root/start.lock"
    flock 8
    [ ! "$root/current" -ef "$run" ] || return 0
    if alive "$root/current"; then
        echo "$host is busy with another run." >&2
        return 1
    fi
    exec 9>alive
    flock 9
    touch log out
    ln -sfn "$run" "$root/current"
    setsid nohup bash "$run/worker.sh" supervise </dev/null >/dev/null 2>>log 8>&- &
    rm -f "$HOME/encoder-jax-${run##*/}.tar.gz"
}

supervise() {
    local status=0
    PATH=$environment/bin:$PATH PYTHONPATH=$run/code PYTHONUNBUFFERED=1 bash command.sh >>out &
    echo $! >pid
    wait $! || status=$?
    echo "$status" >exit.new
    mv exit.new exit
    exec 9>&-
    # Present only on a slice that the launcher created, in case it is no longer there to free it.
    [ ! -e release.sh ] || . ./release.sh
}

# signal NAME JOB
signal() {
    [ "$2" = "$(cat job)" ] && alive "$run" && [ ! -e "sent-$1" ] || return 0
    until [ -s pid ]; do sleep 0.1; done
    touch "sent-$1"
    kill -s "$1" "$(cat pid)" 2>/dev/null || true
}

# send FILE FROM TO. The lines of all workers share one pipe, so each says what it should hold.
send() {
    local count=$(($3 - $2 < POLL_BYTES ? $3 - $2 : POLL_BYTES))
    [ "$count" -gt 0 ] || return 0
    tail -c "+$(($2 + 1))" "$1" | head -c "$count" | base64 -w $((LINE_BYTES * 4 / 3)) |
        awk -v tag="@$1 $host" -v from="$2" -v step=$LINE_BYTES \
            '{ printf "%s %.0f %d %s\n", tag, from + (NR - 1) * step, length($0), $0 }'
}

# poll [HOST/FILE=BYTES_ALREADY_READ ...]
poll() {
    local state=vanished file word from
    if alive "$run" && [ ! -e exit ]; then
        state=running
    elif [ -e exit ]; then
        state=$(cat exit)
        [ "$state" = 0 ] || [ ! -e sent-TERM ] || state=stopped
    fi
    local -A size=([log]=$(wc -c <log) [out]=$(wc -c <out))
    echo "@state $host $state $(cat job) ${size[log]} ${size[out]} ."
    for file in log out; do
        from=0
        for word; do
            [ "${word%=*}" != "$host/$file" ] || from=${word##*=}
        done
        send $file "$from" "${size[$file]}"
    done
}

"$@"
