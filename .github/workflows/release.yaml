# Publishes the image and the chart for a tag such as v0.1.0.
#
# The repository's variable REGISTRY names the registry's host. GitHub's own registry needs nothing more; for
# another, also set the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
  packages: write
jobs:
  release:
    runs-on: ubuntu-24.04
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
      - name: Check the tag and the settings
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -x "appVersion: $version" charts/edgepod/Chart.yaml
          echo "IMAGE=${REGISTRY:?set the repository variable REGISTRY}/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
          echo "VERSION=$version" >>"$GITHUB_ENV"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ secrets.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          file: image/Containerfile
          platforms: linux/amd64,linux/arm64
          push: true
          tags: ${{ env.IMAGE }}:${{ env.VERSION }}
      - uses: azure/setup-helm@v4
      - name: Publish the chart and the single-file installs, naming the published image
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sed -i "s|repository: localhost/edgepod|repository: $IMAGE|" charts/edgepod/values.yaml
          deploy/generate
          helm package charts/edgepod
          helm push "edgepod-$VERSION.tgz" "oci://$IMAGE/charts"
          gh release create "$GITHUB_REF_NAME" --generate-notes "edgepod-$VERSION.tgz" deploy/install.yaml deploy/k3s-helmchart.yaml
