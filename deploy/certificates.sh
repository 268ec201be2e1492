#!/usr/bin/env bash
# Creates the Secret hpdask-tls, with the certificate that the scheduler, the workers and the client all present and
# all require. Arguments are passed to kubectl:
#     deploy/certificates.sh --namespace hpdask
# Dask gives every trusted peer the same privileges, so a certificate for each role would add nothing.
set -euo pipefail

directory=$(mktemp -d)
trap 'rm -rf "$directory"' EXIT

openssl req -x509 -newkey rsa:3072 -nodes -days 365 -subj /CN=hpdask \
    -keyout "$directory/tls.key" -out "$directory/tls.crt" 2>"$directory/log" || {
    cat "$directory/log" >&2
    exit 1
}
kubectl create secret tls hpdask-tls --cert "$directory/tls.crt" --key "$directory/tls.key" "$@"
