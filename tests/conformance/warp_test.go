package conformance

import (
	"testing"

	gateway "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/conformance"
	"sigs.k8s.io/gateway-api/conformance/tests"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
)

// TestWarp runs on a machine whose only way to a Gateway's address is WARP, through the tunnel.
func TestWarp(t *testing.T) {
	options := options(t, "proxies")
	options.Mode = "warp"
	profiles := []suite.ConformanceProfile{suite.GatewayGRPCConformanceProfile, suite.GatewayUDPConformanceProfile}
	for _, profile := range profiles {
		options.ConformanceProfiles = append(options.ConformanceProfiles, profile.Name)
	}
	// The suite runs the tests of every feature that the class reports, also those of other profiles.
	for _, test := range tests.ConformanceTests {
		if !belongsToAny(test, profiles) {
			options.SkipTests = append(options.SkipTests, test.ShortName)
		}
	}
	ip := gateway.IPAddressType
	options.UsableNetworkAddresses = []gateway.GatewaySpecAddress{{Type: &ip, Value: "10.96.0.77"}}
	options.UnusableNetworkAddresses = []gateway.GatewaySpecAddress{{Type: &ip, Value: "192.0.2.77"}}
	conformance.RunConformanceWithOptions(t, options)
}

func belongsToAny(test suite.ConformanceTest, profiles []suite.ConformanceProfile) bool {
	for _, profile := range profiles {
		if profile.CoreFeatures.Union(profile.ExtendedFeatures).HasAll(test.Features...) {
			return true
		}
	}
	return false
}
