package conformance

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"golang.org/x/net/websocket"
	"sigs.k8s.io/gateway-api/conformance"
	"sigs.k8s.io/gateway-api/conformance/tests"
	"sigs.k8s.io/gateway-api/conformance/utils/roundtripper"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
	"sigs.k8s.io/gateway-api/pkg/features"
)

// dialTunnel reaches the tunnel that is a Gateway's address, through the stand-in for Cloudflare's edge.
func dialTunnel(ctx context.Context, _, address string) (net.Conn, error) {
	connection, err := new(net.Dialer).DialContext(ctx, "tcp", os.Getenv("EDGE"))
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(connection, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", address)
	if _, err := http.ReadResponse(bufio.NewReader(connection), &http.Request{Method: http.MethodConnect}); err != nil {
		connection.Close()
		return nil, err
	}
	return connection, nil
}

type visitor struct {
	roundtripper.DefaultRoundTripper
}

// Cloudflare ends a visitor's TLS and HTTP/2 itself, so here the port alone says how the visitor came.
func (v *visitor) CaptureRoundTrip(request roundtripper.Request) (*roundtripper.CapturedRequest, *roundtripper.CapturedResponse, error) {
	request.Protocol = "HTTP"
	if request.URL.Scheme == "https" {
		request.URL.Scheme, request.URL.Host = "http", request.URL.Hostname()+":443"
		request.ServerName, request.ServerCertificate = "", nil
	}
	return v.DefaultRoundTripper.CaptureRoundTrip(request)
}

func (v *visitor) Dial(url, protocol, origin string) (*websocket.Conn, error) {
	config, err := websocket.NewConfig(url, origin)
	if err != nil {
		return nil, err
	}
	config.Protocol = strings.Fields(protocol)
	connection, err := dialTunnel(context.Background(), "tcp", config.Location.Host)
	if err != nil {
		return nil, err
	}
	return websocket.NewClient(config, connection)
}

func TestTunnel(t *testing.T) {
	options := options(t, "tunnel")
	options.ConformanceProfiles = []suite.ConformanceProfileName{suite.GatewayHTTPConformanceProfileName}
	client := &visitor{roundtripper.DefaultRoundTripper{TimeoutConfig: options.TimeoutConfig, CustomDialContext: dialTunnel}}
	options.RoundTripper, options.WebSocketDialer = client, client
	// The suite runs the tests of every feature that the class reports, also those of other profiles.
	for _, test := range tests.ConformanceTests {
		for _, feature := range test.Features {
			if feature == features.SupportTLSRoute || feature == features.SupportTCPRoute {
				options.SkipTests = append(options.SkipTests, test.ShortName)
			}
		}
	}
	conformance.RunConformanceWithOptions(t, options)
}
