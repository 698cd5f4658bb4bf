# shellcheck shell=bash
# The checks, the cluster and the running edgepod that the parts share.
work=${PLATFORMS_WORK:?}
lab=${lab:?}
edgepod=${edgepod:?}
ip=192.0.2.10
passed=0
clusters=0
api_server_pid=
edgepod_pid=

export PATH=$PWD/target/tools/platforms:$PWD/target/tools/bin:$PATH
export KUBECONFIG=$work/kubeconfig
# Helm and kubectl must neither read the user's settings nor write to the user's caches.
export HELM_CACHE_HOME=$work/helm HELM_CONFIG_HOME=$work/helm HELM_DATA_HOME=$work/helm

# Helm names its field manager after its own program, which users know as `helm`.
helm3() { (exec -a helm helm3 "$@"); }
helm4() { (exec -a helm helm4 "$@"); }

pass() {
  echo "ok ($SECONDS s): $1"
  passed=$((passed + 1))
}

fail() {
  echo "FAILED: $1" >&2
  tail -n 30 "$work/output" >&2
  if [ -n "$edgepod_pid" ]; then tail -n 20 "$work/edgepod.log" >&2; fi
  echo "platforms: $passed passed, 1 failed"
  exit 1
}

# quietly COMMAND...: a step that must succeed. Its output is shown only if it does not.
quietly() { "$@" >"$work/output" 2>&1 || fail "$*"; }

# check DESCRIPTION COMMAND...: passes if the command succeeds.
check() {
  "${@:2}" >"$work/output" 2>&1 || fail "$1"
  pass "$1"
}

# refused DESCRIPTION TEXT COMMAND...: passes if the command fails, and gives TEXT as the reason.
refused() {
  if "${@:3}" >"$work/output" 2>&1; then fail "$1"; fi
  grep -qF -- "$2" "$work/output" || fail "$1"
  pass "$1"
}

# wait_for COMMAND...: repeats the command until it succeeds.
wait_for() {
  local deadline=$((SECONDS + 60))
  until "$@" >"$work/output" 2>&1; do
    [ $SECONDS -lt $deadline ] || fail "gave up waiting for: $*"
    sleep 0.2
  done
}

# expect DESCRIPTION COMMAND...: passes once the command succeeds.
expect() {
  wait_for "${@:2}"
  pass "$1"
}

# prints EXPECTED COMMAND...: whether the command succeeds, and prints exactly that.
prints() {
  local found
  found=$("${@:2}") || return
  echo "expected '$1', found '$found'"
  [ "$found" = "$1" ]
}

# field JSONPATH ARGUMENT...: a field of what `kubectl get ARGUMENT...` finds.
field() { kubectl get "${@:2}" -o "jsonpath=$1"; }

own() { kubectl -n edgepod-system "$@"; }

# setting NAME: the value of a variable in the edge pod's template.
setting() { field "{..env[?(@.name=='$1')].value}" -n edgepod-system deployment/edgepod; }

# Asks the API server whether it would admit the edge pod, as the ReplicaSet's controller would.
admit_edge_pod() {
  own get deployment/edgepod -o yaml |
    yq '{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "edge"}, "spec": .spec.template.spec}' |
    own create --dry-run=server -f -
}

# unprotected FILE: the CRDs and Namespaces in FILE that Helm, Flux or Argo CD could delete.
unprotected() {
  yq --no-doc '
    select(.kind == "CustomResourceDefinition" or .kind == "Namespace")
    | select(.metadata.annotations["helm.sh/resource-policy"] != "keep"
      or .metadata.annotations["kustomize.toolkit.fluxcd.io/prune"] != "disabled"
      or .metadata.annotations["argocd.argoproj.io/sync-options"] != "Prune=false,Delete=false")
    | .metadata.name' "$1"
}

# block PAGE NAME: the page's YAML block whose first line is the comment NAME.
block() { sed -n "\\|^# $2\$|,/^\`\`\`/p" "docs/$1.md" | sed '1d; $d' | grep .; }

# Gives the empty namespaces an address, a resolver, etcd, and the API server's files.
prepare_machine() {
  ip link set lo up
  ip address add $ip/32 dev lo
  # The stand-in answers there, so that cloudflared's look-ups fail at once.
  echo "nameserver $ip" >"$work/resolv.conf"
  quietly mount --bind "$work/resolv.conf" /etc/resolv.conf
  etcd --data-dir "$work/etcd" --unsafe-no-fsync >"$work/etcd.log" 2>&1 &

  quietly openssl genrsa -out "$work/accounts.key" 2048
  quietly openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab-ca -keyout "$work/ca.key" -out "$work/ca.crt"
  quietly openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=kube-apiserver -CA "$work/ca.crt" -CAkey "$work/ca.key" \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:kubernetes.default.svc,IP:127.0.0.1 \
    -keyout "$work/api.key" -out "$work/api.crt"
  echo "admin-token,admin,admin,system:masters" >"$work/tokens.csv"
  write_kubeconfig "$KUBECONFIG" admin-token

  # Like Talos, and like k3s when hardened, the cluster refuses the host network in a namespace with no label.
  cat >"$work/admission.yaml" <<YAML
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: PodSecurity
    configuration:
      apiVersion: pod-security.admission.config.k8s.io/v1
      kind: PodSecurityConfiguration
      defaults: {enforce: baseline}
YAML
}

# write_kubeconfig FILE TOKEN
write_kubeconfig() {
  install -m 600 /dev/stdin "$1" <<YAML
apiVersion: v1
kind: Config
current-context: lab
clusters: [{name: lab, cluster: {server: "https://127.0.0.1:6443", certificate-authority: "$work/ca.crt"}}]
users: [{name: lab, user: {token: "$2"}}]
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
YAML
}

# stop PID
stop() {
  kill -KILL "$1"
  wait "$1" 2>/dev/null || true
}

# new_cluster [API_SERVER]: replaces the cluster with an empty one.
new_cluster() {
  if [ -n "$api_server_pid" ]; then stop "$api_server_pid"; fi
  clusters=$((clusters + 1))
  export KUBECACHEDIR=$work/kube-cache-$clusters
  GOGC=200 "${1:-kube-apiserver}" --etcd-servers=http://127.0.0.1:2379 --etcd-prefix="/cluster-$clusters" \
    --advertise-address=$ip --service-cluster-ip-range=10.96.0.0/16 \
    --tls-cert-file="$work/api.crt" --tls-private-key-file="$work/api.key" \
    --token-auth-file="$work/tokens.csv" --authorization-mode=RBAC \
    --admission-control-config-file="$work/admission.yaml" \
    --enable-admission-plugins=OwnerReferencesPermissionEnforcement \
    --service-account-key-file="$work/accounts.key" --service-account-signing-key-file="$work/accounts.key" \
    --service-account-issuer=https://kubernetes.default.svc >"$work/kube-apiserver.log" 2>&1 &
  api_server_pid=$!
  wait_for kubectl get --raw /readyz
  wait_for kubectl get namespace default kube-system
}

# Runs edgepod with the settings and the rights that the installed chart gives its pod, against a new stand-in.
# The sample app stands behind port 80 of the Service `web`.
start_edgepod() {
  local folder settings
  folder=$(mktemp -d "$work/edgepod.XXX")
  "$lab" stand-in "$folder" $ip >"$folder/stand-in.log" 2>&1 &
  stand_in_pid=$!
  "$lab" echo $ip:8080 >"$folder/echo.log" 2>&1 &
  app_pid=$!
  quietly kubectl apply -f - <<YAML
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {ports: [{name: http, port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
endpoints: [{addresses: [$ip]}]
ports: [{name: http, port: 8080}]
YAML
  wait_for curl -s --noproxy '*' http://$ip:8081/
  wait_for test -s "$folder/edge-ca.crt"

  quietly kubectl wait --for=condition=Established crd --all
  write_kubeconfig "$folder/kubeconfig" "$(own create token edgepod)"
  echo lab-token-with-every-permission-0123456789 >"$folder/token"
  mapfile -t settings < <(own get deployment/edgepod -o yaml |
    yq '.spec.template.spec.containers[0].env[] | select(has("value")) | .name + "=" + .value')
  # An empty environment keeps a real token or address of the user's out.
  env -i "${settings[@]}" PATH="$PATH" KUBECONFIG="$folder/kubeconfig" \
    EDGEPOD_NAMESPACE=edgepod-system EDGEPOD_POD_NAME=edge EDGEPOD_NODE_IP=$ip \
    EDGEPOD_STATE_DIR="$folder/state" EDGEPOD_API_TOKEN_FILE="$folder/token" \
    EDGEPOD_API_URL=http://$ip:8081/client/v4 SSL_CERT_FILE="$folder/edge-ca.crt" \
    TUNNEL_EDGE=$ip:7844,$ip:7845,$ip:7846,$ip:7847 TUNNEL_CACERT="$folder/edge-ca.crt" TUNNEL_NO_PRECHECKS=true \
    "$edgepod" run >"$work/edgepod.log" 2>&1 &
  edgepod_pid=$!
}

stop_edgepod() {
  stop "$edgepod_pid"
  stop "$stand_in_pid"
  stop "$app_pid"
  edgepod_pid=
}

# serves HOST: whether the sample app answers a visitor to the stand-in's edge.
serves() { curl -sm5 --noproxy '*' -H "Host: $1" http://$ip:8082/ | grep -F '"name": "echo"'; }
