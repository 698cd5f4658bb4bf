# shellcheck shell=bash
# A site's life, through a real sshd: from a bare machine to a cluster with a tunnel token alone, and then through a
# broken control plane and a restore of etcd.
source tests/e2e-cluster/helpers.sh

site=$work/site
ssh_host=shop-node1-ssh.example.com
api_host=shop-node1-api.example.com
manifests=/etc/kubernetes/manifests
longest_lock_out_ms=30000
longest_staleness_ms=60000

now_ms() { date +%s%3N; }
fails() { ! "$@" >/dev/null 2>&1; }
# quietly COMMAND...: shows the output only if the command fails.
quietly() { "$@" >"$work/output" 2>&1 || { cat "$work/output" && false; }; }
calls() { curl -fsS "http://$ip:8084/"; }

# with_lab_resolver PROGRAM...: the laptop shares the machine's files, whose name server does not know the Access team.
with_lab_resolver() {
  echo "nameserver $ip" >"$work/resolv.conf"
  # shellcheck disable=SC2016 # the variables are the inner shell's
  unshare --mount sh -c 'mount --bind "$0" /etc/resolv.conf && exec "$@"' "$work/resolv.conf" "$@"
}

enroll() {
  CLOUDFLARE_API_TOKEN=$token CLOUDFLARE_BASE_URL=http://$ip:8081/client/v4 SSL_CERT_FILE=$work/edge-ca.crt \
    quietly with_lab_resolver target/rootfs/usr/local/bin/edgepod enroll shop --hostname app.example.com \
    --node node1 --domain example.com --allow-service-tokens "$(of_token id)" --output-dir "$site" "$@"
}

# The variables point edgepod and cloudflared at the stand-in, and change nothing else.
static_pod() {
  edgepod static-pod "$@" --env "CLOUDFLARE_BASE_URL=http://$ip:8081/client/v4" --env "TUNNEL_EDGE=$edge_addresses" \
    --env TUNNEL_CACERT=/etc/edgepod/edge-ca.crt --env SSL_CERT_FILE=/etc/edgepod/edge-ca.crt \
    --env TUNNEL_NO_PRECHECKS=true
}

write_ssh_config() {
  echo "$ssh_host $(cat "$CLUSTER_STATE/ssh-host-key.pub")" >"$work/known_hosts"
  cat >"$work/ssh_config" <<CONFIG
ProxyCommand env HOME=$work $PWD/target/tools/bin/cloudflared access ssh --hostname %h --connect-to %h:8082:$ip
User admin
IdentityFile $CLUSTER_STATE/ssh-key
IdentityAgent none
UserKnownHostsFile $work/known_hosts
BatchMode yes
ConnectTimeout 10
CONFIG
}
ssh_without_access() { ssh -F "$work/ssh_config" $ssh_host "$@"; }
by_ssh() { with_service_token ssh_without_access "$@"; }
at_console() { $cluster in 1 "$@"; }
logs_in() { [ "$(by_ssh -n hostname)" = node1 ]; }
# The SSH key is good, and the message shows that cloudflared ran and was turned away.
is_turned_away() { ! "$1" -n true 2>"$work/refusal" && grep -q 'bad handshake' "$work/refusal"; }

copy_node_files() {
  at_console mkdir -p /etc/edgepod
  at_console cp -r "$site/node1/." "$work/edge-ca.crt" /etc/edgepod
  at_console chown -R 65532:65532 /etc/edgepod
}

# The node has no systemd, so this does what the unit asks of it, except for its read-only mounts.
start_unit() {
  local command variables user folder
  read -ra command < <(sed -n 's/^ExecStart=//p' "$1")
  mapfile -t variables < <(sed -n 's/^Environment="\(.*\)"$/\1/p' "$1")
  user=$(sed -n 's/^User=//p' "$1")
  folder=/run/$(sed -n 's/^RuntimeDirectory=//p' "$1")
  at_console install -d -m 700 -o "$user" -g "$user" "$folder"
  at_console setpriv --reuid "$user" --regid "$user" --clear-groups --bounding-set -all --no-new-privs \
    env --ignore-environment --chdir / "${variables[@]}" "${command[@]}" >"$work/unit.log" 2>&1 &
}

# Each of these gives an id as node1 knows it.
unit_process() { at_console pgrep --full '^/usr/local/bin/edgepod run --manifests'; }
static_pod_process() { at_console pgrep --full '^edgepod run --manifests'; }
edge_pod_process() { at_console pgrep --full --exact 'edgepod run'; }
static_pod_connector() { at_console pgrep --parent "$(static_pod_process)" --exact cloudflared; }
# users_of PROCESS: the user of edgepod and of each of its children.
users_of() { at_console ps -o uid= --pid "$1" --ppid "$1" | xargs; }
pss_kib_of() {
  local pid
  for pid in "$1" $(at_console pgrep --parent "$1"); do
    at_console cat "/proc/$pid/smaps_rollup"
  done | awk '/^Pss:/ {sum += $2} END {print sum}'
}

# The kubelet passes over a name that begins with a dot, and so never sees half a file.
add_static_pod() {
  static_pod --name "$@" | by_ssh "cat >$manifests/.new && mv $manifests/.new $manifests/$1.yaml"
  expect "the static pod $1 is ready" by_ssh -n kubectl -n kube-system wait --for=condition=Ready "pod/$1-node1"
}

# One login follows another, and each is a new connection through the tunnel.
start_logins() {
  rm -f "$work/stop-logins"
  until [ -e "$work/stop-logins" ]; do
    if logs_in 2>>"$work/logins.log"; then echo ok; else echo failed; fi
    sleep 0.1
  done >"$work/logins" &
  logins=$!
  sleep 2
}
no_login_failed() {
  local figure
  sleep 2
  touch "$work/stop-logins"
  wait "$logins"
  figure="$(wc -l <"$work/logins") logins, $(grep -c failed "$work/logins" || true) failed"
  keep_figure "$1" "$figure"
  check "$1: $figure" test "$(sort -u "$work/logins")" = ok
}

## A bare node runs only the unit's command.

start_stand_in
make_service_token
write_ssh_config
check "the laptop enrolls the site" enroll
at_console useradd --system --uid 65532 --no-create-home edgepod 2>/dev/null
at_console cp target/rootfs/usr/local/bin/{edgepod,envoy,cloudflared} /usr/local/bin
copy_node_files
static_pod --systemd >"$work/edgepod-rescue.service"
# It only warns of a setting that it does not know.
unit_is_sound() { at_console systemd-analyze verify "$work/edgepod-rescue.service" >"$work/verify" 2>&1 && none cat "$work/verify"; }
check "systemd finds no fault in the unit" unit_is_sound
start_unit "$work/edgepod-rescue.service"
expect "SSH reaches the bare node through its tunnel" logs_in
check "the unit's three programs are not root" test "$(users_of "$(unit_process)")" = "65532 65532 65532"
check "without Access credentials, SSH is refused" is_turned_away ssh_without_access

application=$(at_cloudflare "accounts/$account/access/apps" | jq -r ".result[] | select(.domain == \"$ssh_host\").id")
curl -fsS -X DELETE -H "Authorization: Bearer $token" "http://$ip:8081/client/v4/accounts/$account/access/apps/$application" >/dev/null
check "with its Access application deleted, the node itself refuses" is_turned_away ssh_without_access
check "enroll makes the application again" enroll
copy_node_files
expect "the unit follows the new files, and SSH is back" logs_in
# Until it has left, the connector with the deleted application's audience refuses its share of the logins.
has_one_connector() { [ "$(at_console pgrep --count --parent "$(unit_process)" --exact cloudflared)" = 1 ]; }
expect "and its old connector leaves" has_one_connector

## The cluster is made over that SSH, and has a tunnel token alone.

calls_of_the_laptop=$(calls)
by_ssh -n 'while date +%s%3N; do sleep 0.2; done' >"$work/session" &
session=$!

at_console timeout 5 busybox httpd -f -p 10259 &
port_holder=$!
finds_port_taken() { { by_ssh -n kubeadm init phase preflight --config "$CLUSTER_STATE/kubeadm.yaml" 2>&1 || true; } | grep 'ERROR Port-10259'; }
expect "kubeadm's port checks are in force" finds_port_taken
wait $port_holder || true
check "kubeadm init passes them, over SSH" quietly by_ssh -n kubeadm init --config "$CLUSTER_STATE/kubeadm.yaml"
with_service_token laptop $api_host 16443
kubectl config view --raw >"$work/kubeconfig-16443"
through 16443 config set-cluster kubernetes --server https://127.0.0.1:16443 --tls-server-name kubernetes >/dev/null
expect "kubectl works through the node's tunnel" through 16443 get node node1

import_on target/edgepod-image.tar 1 2
# With no request for CPU, a busy machine would starve the app for longer than a visitor waits.
sed 's|^\( *\)command: .*|&\n\1resources: {requests: {cpu: 100m}}|' tests/e2e-cluster/apps.yaml >"$work/apps.yaml"
publish_app "$work/apps.yaml"
# With so short an interval, any call to the API that a resync makes falls within the test.
helm --kubeconfig "$work/kubeconfig-16443" install edgepod charts/edgepod --namespace edgepod-system --create-namespace \
  --values "$work/values.yaml" --values "$site/values.yaml" --set cloudflare.resyncInterval=10s,handoff.settleSeconds=2 >/dev/null
edge_ca edgepod-system
through 16443 apply -f "$site/secret.yaml" >/dev/null
expect "with a tunnel token alone and no CNI, an Ingress answers" serves app.example.com

# A connector's heap grows with its first traffic, so both pods carry some before they idle.
start_logins
start_load app.example.com
add_static_pod edgepod-rescue
no_login_failed "the static pod starts beside the unit"
lossless "and beside the edge pod"
# PSS divides a page among all who share it, so the two are measured on one node at one time.
sleep 15
static_pod_kib=$(pss_kib_of "$(static_pod_process)")
edge_pod_kib=$(pss_kib_of "$(edge_pod_process)")
figure="static pod $static_pod_kib KiB, edge pod $edge_pod_kib KiB"
keep_figure "idle memory (PSS)" "$figure"
check "the static pod idles in no more memory than the edge pod: $figure" test "$static_pod_kib" -le "$edge_pod_kib"

check "a second node joins" $cluster join 2
expect "two nodes have an edge pod" is_a_pair "$edge_pods"
start_load app.example.com
$cluster cni
check "it hands off" edgepod handoff --timeout 3m
expect "to two nodes" is_handed_off
lost_nothing "tunnel token alone: CNI added, hand-off"

# cut_pod_network -I | -D
cut_pod_network() {
  local number chain
  for number in 1 2; do
    for chain in INPUT FORWARD; do $cluster in $number iptables "$1" $chain -i cni0 -j DROP; done
  done
}
start_load app.example.com
kill -USR1 "$load"
cut_pod_network -I
expect "with the pod network cut, it falls back" phase_is FallenBack
expect "and the Ingress answers" serves app.example.com
cut_pod_network -D
expect "after the repair it hands off again" is_handed_off
figures_of "tunnel token alone: pod network cut and repaired"

session_is_live() { kill -0 $session && [ $(($(now_ms) - $(tail -1 "$work/session"))) -lt 2000 ]; }
check "one SSH session has lasted since before kubeadm init" session_is_live
keep_figure "one SSH session, from kubeadm init to after the fall-back" "$(awk 'NR == 1 {first = $1} {last = $1} END {printf "%d s", (last - first) / 1000}' "$work/session")"
check "the stand-in has seen no API call from the site" diff <(echo "$calls_of_the_laptop") <(calls)

## The static pod takes the unit's place, and outlives the control plane.

start_logins
by_ssh -n kill "$(unit_process)"
expect "the unit has ended" fails unit_process
no_login_failed "the unit stops, and the static pod stays"
check "the static pod's three programs are not root" test "$(users_of "$(static_pod_process)")" = "65532 65532 65532"

start_logins
by_ssh -n ctr -n k8s.io images tag "$image" localhost/edgepod:next >/dev/null
old_process=$(static_pod_process)
add_static_pod edgepod-rescue-2 --image localhost/edgepod:next
by_ssh -n rm $manifests/edgepod-rescue.yaml
expect "the first has ended" at_console test ! -e "/proc/$old_process"
no_login_failed "the static pod is upgraded through its own tunnel"

start_logins
start_load app.example.com
old_connector=$(static_pod_connector)
cp "$site/node1/token" "$work/old-token"
check "enroll rotates the tokens" enroll --rotate
calls_of_the_laptop=$(calls)
check "the node's token is new" fails cmp "$work/old-token" "$site/node1/token"
by_ssh 'install -m 600 -o 65532 -g 65532 /dev/stdin /etc/edgepod/token.new && mv /etc/edgepod/token.new /etc/edgepod/token' <"$site/node1/token"
through 16443 apply -f "$site/secret.yaml" >/dev/null
expect "the connector with the old token has ended" at_console test ! -e "/proc/$old_connector"
no_login_failed "its token is rotated through its own tunnel"
stored_token() { own get secrets -o json | jq -r '.items[] | select(.metadata.name | startswith("tunnel-")).data[]'; }
cluster_has_new_token() { is "$(stored_token)" '{.data.TUNNEL_TOKEN}' -n edgepod-system secret/cloudflare; }
expect "the cluster takes its new token" cluster_has_new_token
sleep 5
lost_nothing "the cluster's tunnel token is rotated"
check "no one else can read the node's token" test "$(by_ssh -n stat -c %a:%u /etc/edgepod/token)" = 600:65532

api_answers() { kubectl --request-timeout=2s get --raw /readyz; }
api_server_has_ended() { fails at_console pgrep --exact kube-apiserver; }
team_has_keys() {
  curl -fsS --cacert "$work/edge-ca.crt" --resolve "lab.cloudflareaccess.com:443:$ip" \
    https://lab.cloudflareaccess.com/cdn-cgi/access/certs | jq -e ".keys | length == $1"
}
by_ssh -n "sed -i s/--secure-port/--secure-prot/ $manifests/kube-apiserver.yaml"
expect "a slip in its manifest ends the API server" fails api_answers
for number in 1 2; do $cluster off $number; done
kill -USR1 "$stand_in"
expect "the Access team signs with a second key" team_has_keys 2
for number in 1 2; do $cluster on $number; done
# The node makes this file just before it starts the kubelet.
kubelet_started=$(date -r "$CLUSTER_STATE/1/booted" +%s%3N)
expect "after a reboot of every node, SSH is back" logs_in
lock_out=$(($(now_ms) - kubelet_started))
keep_figure "reboot with a broken API server: SSH is back" "$lock_out ms after the kubelet"
check "$lock_out ms after the kubelet" test $lock_out -le $longest_lock_out_ms
check "while the API server is still down" fails api_answers
check "it is still refused without Access credentials" is_turned_away ssh_without_access
by_ssh -n "sed -i s/--secure-prot/--secure-port/ $manifests/kube-apiserver.yaml"
# A kubelet that has never reached the API server removes no pod, so the broken one would stay in the way. The node
# starts it again, as systemd would.
by_ssh -n kill "$(at_console pgrep --exact kubelet)"
expect "the repair over SSH brings the API server back" through 16443 get --raw /readyz
expect "and the Ingress" serves app.example.com
# A pod that was there before the reboot still looks ready, so the nodes are asked what really runs.
runs_pods_of_handoff() { $cluster in "$1" pgrep --full '^edgepod proxy' && $cluster in "$1" pgrep --full '^edgepod controller'; }
is_whole() { runs_pods_of_handoff 1 && runs_pods_of_handoff 2 && is_handed_off && sleep 6 && is_handed_off; }
expect "and the proxies" is_whole
check "the site has still made no API call" diff <(echo "$calls_of_the_laptop") <(calls)

## An API token is added, and etcd is restored from an older copy.

publish() { kubectl -n apps create ingress "$1" --class=cloudflare "--rule=$1.example.com/*=echo:80" >/dev/null; }
tunnel_ids() { at_cloudflare "accounts/$account/cfd_tunnel" | jq -r '.result[].id'; }
has_record() { records | jq -e "any(.result[]; .name == \"$1\")"; }
deletions() { calls | grep '^DELETE' || true; }

tunnels_before=$(tunnel_ids)
start_load app.example.com
own patch secret cloudflare --patch "{\"stringData\": {\"CLOUDFLARE_API_TOKEN\": \"$token\"}}" >/dev/null
publish earlier
expect "with an API token added, a new Ingress gets its record" serves earlier.example.com
sleep 10
lost_nothing "an API token is added"
check "it has taken the same tunnel on" test "$(tunnel_ids)" = "$tunnels_before"

$cluster save "$work/etcd-copy"
kubectl -n apps delete ingress earlier >/dev/null
expect "after the copy, an Ingress is deleted, and its record with it" fails has_record earlier.example.com
publish later
expect "and another is published" serves later.example.com
# A watch from a revision that etcd has not reached stays silent. The restored etcd must not catch up by itself.
curl -fsS --data '{"key": "ZmlsbGVy"}' "http://$ip:2379/v3/kv/put?[1-3000]" >/dev/null
publish last
expect "and one more, 3,000 revisions later" serves last.example.com

deletions_before=$(deletions)
by_ssh -n "mv $manifests/kube-*.yaml /etc/kubernetes"
expect "the control plane is stopped" api_server_has_ended
$cluster restore "$work/etcd-copy"
by_ssh -n "mv /etc/kubernetes/kube-*.yaml $manifests"
expect "and starts on the older copy" api_answers
restored=$(now_ms)
publish newest
routes_are_current() { serves earlier.example.com && serves newest.example.com && answers later.example.com 404; }
expect "the routes are those of the copy, and follow a new Ingress" routes_are_current
staleness=$(($(now_ms) - restored))
keep_figure "etcd restored from an older copy: routes are current" "$staleness ms after the API server"
check "$staleness ms after the API server" test $staleness -le $longest_staleness_ms
# Three resyncs have their chance to delete.
sleep 30
check "nothing is deleted at Cloudflare" diff <(echo "$deletions_before") <(deletions)
check "the record that the copy does not know is still there" quietly has_record later.example.com
check "and the first Ingress answers" serves app.example.com
