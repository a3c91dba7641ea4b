#!/usr/bin/env bash
# A Pillion worker. It needs curl and jq.
set -uo pipefail
pillion=${PILLION_URL:-http://127.0.0.1:8480}

# Your work goes here, with the record on standard input. Fail to have it delivered again later.
handle() {
    jq --raw-output '"order \(.value | fromjson | .order) from \(.key)"'
}

call() {
    curl --silent --show-error --fail --noproxy '*' --max-time 30 --data "$2" "$pillion/v1/$1"
}

work_on_a_batch() {
    local records record receipt
    # Take no more than fits in the lease (30 s). The short wait lets a stop be noticed.
    records=$(call receive '{"max_records": 10, "wait_ms": 2000}' | jq --compact-output '.records[]') || return
    [[ $records ]] || return 0
    while read -r record; do
        receipt=$(jq .receipt <<<"$record")
        if handle <<<"$record"; then
            call ack "{\"receipts\": [$receipt]}" >/dev/null || return
        else
            call nack "{\"receipts\": [$receipt], \"reason\": \"exit status $?\"}" >/dev/null || return
        fi
    done <<<"$records"
}

stopping=
trap 'stopping=yes' TERM INT

until [[ $stopping ]]; do
    if ! work_on_a_batch; then
        # The sidecar is not up yet, or is restarting. What was not acked comes again.
        echo "waiting for the sidecar" >&2
        sleep 1
    fi
done
