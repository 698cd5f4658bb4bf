# shellcheck shell=bash
# From the last release and back again. What it was given must keep working, and what it stored must open whole.
source tests/e2e-cluster/helpers.sh

old=target/last-release
old_image=localhost/edgepod:$(sed -n 's/^appVersion: //p' $old/charts/edgepod/Chart.yaml)

# The last release takes the flags that Cloudflare adds to a tunnel's rules for drift, and so writes the same rules
# again at each resync, with or without an upgrade. Every write of today's release counts.
writes() { curl -fsS "http://$ip:8083/" | grep -vx "PUT .*/configurations edgepod/${old_image##*:}"; }
wrote_nothing() { writes | diff "$work/writes" -; }
runs_only() { [ "$(own get pods -o 'jsonpath={range .items[*]}{.spec.containers[0].image}{"\n"}{end}' | sort -u)" = "$1" ]; }
revision() { helm status edgepod --namespace edgepod-system | sed -n 's/^REVISION: //p'; }
upgrade_to_today() { helm upgrade edgepod charts/edgepod --namespace edgepod-system --wait --timeout 2m "$@" >/dev/null; }
roll_back_to() { helm rollback edgepod "$1" --namespace edgepod-system --wait --timeout 2m >/dev/null; }
everything_is_ready() { kubectl wait --for=condition=Ready --timeout=1s -A --all edgepods,cloudflaretunnels,dnsrecords,cloudflareaccesspolicies; }
# A new leader reads all that it owns at once, and would write within seconds.
after_a_resync() { sleep 12 && "$@"; }

start_world
import_on $old/target/edgepod-image.tar 2
import_on target/edgepod-image.tar 2
# The last release can land anywhere, and needs to be told the API server's address.
kubectl cordon node1 node3 >/dev/null
install_chart $old/charts/edgepod --set kubeApiServer=192.0.2.11:6443,cloudflare.resyncInterval=10s,handoff.settleSeconds=2,lan.enabled=true \
  --set 'rescue.apiHostname=api.example.com,rescue.sshHostname=ssh.example.com,rescue.allow.emails={admin@example.com}'
expect "the last release serves, from the one node that has its image" serves app.example.com
kubectl uncordon node1 node3 >/dev/null
kubectl apply -f deploy/examples/dns-record.yaml >/dev/null
expect "it has made its tunnels, records and applications" after_a_resync everything_is_ready
writes >"$work/writes"
check "which the stand-in has recorded" grep -q 'POST .*/access/apps' "$work/writes"

start_load app.example.com
check "with the image on one node, the upgrade becomes Ready" upgrade_to_today --reset-then-reuse-values
expect "and only the new image runs" runs_only "$image"
check "nothing is Pending" none own get pods --field-selector status.phase=Pending -o name
expect "doctor says what a second way in needs" doctor_says "only node2 has a ready edge pod; import the image $image on node1 or node3"
check "SSH stays with its node" is node2 '{.status.sshNode}' -n edgepod-system edgepod/edgepod
import_everywhere target/edgepod-image.tar
import_everywhere $old/target/edgepod-image.tar
expect "once other nodes have the image, one gets the spare" is_a_pair "$edge_pods"
expect "every object is Ready" after_a_resync everything_is_ready
check "it rolls back" roll_back_to 1
expect "and leaves no spare" runs_only "$old_image"
expect "every object is Ready" after_a_resync everything_is_ready
lost_nothing "upgrade from the last release and roll back, with no CNI"
check "nothing was written at Cloudflare" wrote_nothing

$cluster cni
check "the last release hands off" $old/target/rootfs/usr/local/bin/edgepod handoff --timeout 3m
# With no traffic, the last release kills its cloudflared before the edge has let go of it. The edge takes 5 s to notice,
# and what it loses meanwhile is no part of the upgrade.
sleep 6
before=$(revision)
start_load app.example.com
check "an upgrade with --reuse-values becomes Ready" upgrade_to_today --reuse-values
expect "and reaches every pod" runs_only "$image"
check "it keeps the last release's one replica" test "$(pod_count "$edge_pods")" = 1
# The last release's proxies decide this figure, by how they leave. It is judged last, so that it hides nothing else.
figures_of "upgrade from the last release, after a hand-off"
cp "$work/load" "$work/as-old-proxies-left"
start_load app.example.com
check "one to the new defaults does too" upgrade_to_today --reset-then-reuse-values --set replicas=auto,handoff.controllerReplicas=auto
expect "and gives each kind of pod a second node" is_handed_off
expect "the edge pod too" is_a_pair "$edge_pods"
check "it rolls back" roll_back_to "$before"
expect "every pod" runs_only "$old_image"
expect "every object is Ready" after_a_resync everything_is_ready
lost_nothing "another upgrade and a rollback to the last release, after a hand-off"
check "with no fall-back" is 'HandedOff 0' '{.status.handoff.phase} {.status.handoff.fallBacks}' -n edgepod-system edgepod/edgepod
check "nothing was written at Cloudflare" wrote_nothing
check "the last release's proxies left without loss: $(cat "$work/as-old-proxies-left")" grep -q ' 0 failed' "$work/as-old-proxies-left"
