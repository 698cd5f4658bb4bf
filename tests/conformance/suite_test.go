// Package conformance runs the Gateway API's own suite, unmodified. ./run gives it a cluster.
package conformance

import (
	"os"
	"testing"

	gateway "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/conformance"
	report "sigs.k8s.io/gateway-api/conformance/apis/v1"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
)

// The features are those that the class reports.
func options(t *testing.T, class string) suite.ConformanceOptions {
	options := conformance.DefaultOptions(t)
	options.GatewayClassName = class
	options.Mode = class
	// Two cores do not carry dozens of Gateways' proxies starting at once.
	options.DisableParallelTests = true
	options.Implementation = report.Implementation{
		Organization: "edgepod",
		Project:      "edgepod",
		URL:          "https://edgepod.invalid", // The project has no public address yet.
		Version:      os.Getenv("EDGEPOD_VERSION"),
		Contact:      []string{"https://edgepod.invalid"},
	}
	return options
}

func TestProxies(t *testing.T) {
	options := options(t, "proxies")
	options.ConformanceProfiles = []suite.ConformanceProfileName{
		suite.GatewayHTTPConformanceProfileName,
		suite.GatewayGRPCConformanceProfileName,
		suite.GatewayTLSConformanceProfileName,
		suite.GatewayTCPConformanceProfileName,
		suite.GatewayUDPConformanceProfileName,
	}
	ip := gateway.IPAddressType
	options.UsableNetworkAddresses = []gateway.GatewaySpecAddress{{Type: &ip, Value: "10.96.0.77"}}
	options.UnusableNetworkAddresses = []gateway.GatewaySpecAddress{{Type: &ip, Value: "192.0.2.77"}}
	conformance.RunConformanceWithOptions(t, options)
}
