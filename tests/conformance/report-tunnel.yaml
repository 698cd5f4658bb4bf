apiVersion: gateway.networking.k8s.io/v1
date: "2027-01-01T10:57:15Z"
gatewayAPIChannel: experimental
gatewayAPIVersion: v1.7.0
implementation:
  contact:
  - https://edgepod.invalid
  organization: edgepod
  project: edgepod
  url: https://edgepod.invalid
  version: v0.2.0
kind: ConformanceReport
mode: tunnel
profiles:
- core:
    result: success
    statistics:
      Failed: 0
      Passed: 40
      Skipped: 0
  extended:
    result: success
    statistics:
      Failed: 0
      Passed: 50
      Skipped: 0
    supportedFeatures:
    - BackendTLSPolicy
    - BackendTLSPolicySANValidation
    - ClusterTrustBundle
    - GatewayBackendClientCertificate
    - GatewayHTTPListenerIsolation
    - GatewayRouteHostnameIntersectionPrecedence
    - HTTPRoute303RedirectStatusCode
    - HTTPRoute307RedirectStatusCode
    - HTTPRoute308RedirectStatusCode
    - HTTPRouteBackendProtocolH2C
    - HTTPRouteBackendProtocolWebSocket
    - HTTPRouteBackendRequestHeaderModification
    - HTTPRouteBackendTimeout
    - HTTPRouteBackendURLRewrite
    - HTTPRouteCORS
    - HTTPRouteHostRewrite
    - HTTPRouteMethodMatching
    - HTTPRouteNamedRouteRule
    - HTTPRoutePathRedirect
    - HTTPRoutePathRewrite
    - HTTPRoutePortRedirect
    - HTTPRouteQueryParamMatching
    - HTTPRouteRequestMirror
    - HTTPRouteRequestMultipleMirrors
    - HTTPRouteRequestPercentageMirror
    - HTTPRouteRequestTimeout
    - HTTPRouteResponseHeaderModification
    - HTTPRouteRetryCodes
    - HTTPRouteRetryConnectionError
    - HTTPRouteSchemeRedirect
    - ListenerSet
    unsupportedFeatures:
    - GatewayAddressEmpty
    - GatewayAddressRoutability
    - GatewayAddressRoutabilityCluster
    - GatewayFrontendClientCertificateValidation
    - GatewayFrontendClientCertificateValidationInsecureFallback
    - GatewayHTTPSListenerDetectMisdirectedRequests
    - GatewayInfrastructure
    - GatewayListenerFilters
    - GatewayPort8080
    - GatewayStaticAddresses
    - HTTPRouteDestinationPortMatching
    - HTTPRouteParentRefPort
  name: GATEWAY-HTTP
  summary: Core tests succeeded. Extended tests succeeded.
succeededProvisionalTests:
- BackendTLSPolicyPreserveForeignStatus
- GatewayPreserveForeignConditions
- HTTPRouteBackendURLRewrite
- HTTPRoutePreserveForeignStatus
- HTTPRouteRetryWithBackendTimeout
- HTTPRouteRetryWithRequestTimeout
