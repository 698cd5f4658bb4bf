# shellcheck shell=bash
# A hand-off with sparse traffic, and cuts of the site's uplink, which must not undo it.
source tests/e2e/helpers.sh

# One request a second leaves every connection idle for most of a drain.
start_trickle() {
  while :; do
    curl -sm20 -o /dev/null -w '%{http_code}\n' -H 'Host: app.example.com' "http://$ip:8082/" || true
    sleep 1
  done >"$work/trickle" &
  trickle=$!
}
trickle_is_lossless() {
  kill "$trickle"
  check "$1: $(grep -c 200 "$work/trickle") of $(wc -l <"$work/trickle") requests, one a second" test "$(sort -u "$work/trickle")" = 200
}
# uplink -I cuts it, and uplink -D mends it. Visitors still reach the stand-in, as they would reach Cloudflare.
uplink() {
  local protocol
  for protocol in tcp udp; do
    iptables "$1" INPUT -p $protocol -m multiport --dports 7844:7847,8081 -j DROP
    iptables "$1" OUTPUT -p $protocol -m multiport --sports 7844:7847,8081 -j DROP
  done
}
is_served() { curl -fsm1 -o /dev/null -H 'Host: app.example.com' "http://$ip:8082/"; }
all_on_quic() { curl -s "http://$ip:8085/" | grep -x '[1-9][0-9]* over QUIC, 0 over HTTP/2'; }
last_fall_back() { own get edgepod edgepod -o 'jsonpath={.status.handoff.fellBackAt}'; }
milliseconds() { date +%s%3N; }

start_trickle
ask_for Auto
expect "it is handed off again" phase_is HandedOff
own rollout restart deployment/edgepod-proxy-default >/dev/null
expect "the proxies are replaced" rolled_out edgepod-proxy-default
trickle_is_lossless "hand-off, rolling restart of the proxies"

# The lab has no SRV record for the edge, so a new cloudflared also asks 1.1.1.1. With no refusal it would wait 6 s.
ip route add unreachable 1.1.1.1
fell_back_at=$(last_fall_back)
for seconds in ${UPLINK_CUTS:-5 15 60 300}; do
  uplink -I
  sleep "$seconds" &
  cut=$!
  # doctor may take 15 s, and reports what it finds last. A shorter cut would be over by then.
  if [ "$seconds" -ge 15 ]; then diagnoses "the uplink" "cannot reach Cloudflare.*mend the node's uplink"; fi
  wait $cut
  if is_served; then fail "the cut of $seconds s is felt"; fi
  uplink -D
  mended=$(milliseconds)
  expect "the uplink is back after $seconds s" is_served
  took=$(($(milliseconds) - mended))
  check "and traffic $took ms later" test $took -le 10000
  # A fall-back that the cut had set going would begin in this time.
  sleep 10
  expect "every connection is over QUIC" all_on_quic
  expect "doctor finds all well, in the proxies too" is_all_well
  check "the hand-off stands" is "HandedOff $fell_back_at" '{.status.handoff.phase} {.status.handoff.fellBackAt}' -n edgepod-system edgepod/edgepod
done
ip route delete unreachable 1.1.1.1

start_trickle
ask_for Never
expect "it returns" phase_is Edge
upgrade --set envoy.workers=1
expect "helm upgrade replaces the edge pod" rolled_out edgepod
trickle_is_lossless "return to the edge pod, and its upgrade"
