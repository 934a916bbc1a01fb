package manifest

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

const maxAffinitySeconds = 86400

var specPath = field.NewPath("spec")

func validateService(service *corev1.Service) field.ErrorList {
	var c checker
	spec := &service.Spec
	c.metadata(&service.ObjectMeta, apivalidation.NameIsDNSLabel)
	oneOf(&c, specPath.Child("type"), spec.Type,
		corev1.ServiceTypeClusterIP, corev1.ServiceTypeNodePort, corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeExternalName)
	c.policies(spec)
	c.families(spec)
	c.clusterIPs(spec)
	c.servicePorts(spec)
	for i, text := range spec.ExternalIPs {
		c.reachableIP(specPath.Child("externalIPs").Index(i), text)
	}
	c.loadBalancer(service)
	return c.mistakes
}

func typeHasNodePorts(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeNodePort || spec.Type == corev1.ServiceTypeLoadBalancer
}

func (c *checker) policies(spec *corev1.ServiceSpec) {
	oneOf(c, specPath.Child("internalTrafficPolicy"), ptr.Deref(spec.InternalTrafficPolicy, ""),
		corev1.ServiceInternalTrafficPolicyCluster, corev1.ServiceInternalTrafficPolicyLocal)
	external := specPath.Child("externalTrafficPolicy")
	oneOf(c, external, spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster, corev1.ServiceExternalTrafficPolicyLocal)
	if spec.ExternalTrafficPolicy != "" && !typeHasNodePorts(spec) && len(spec.ExternalIPs) == 0 {
		c.add(field.Forbidden(external, "it needs the type NodePort or LoadBalancer, or externalIPs"))
	}
	oneOf(c, specPath.Child("sessionAffinity"), spec.SessionAffinity, corev1.ServiceAffinityNone, corev1.ServiceAffinityClientIP)
	config := ptr.Deref(spec.SessionAffinityConfig, corev1.SessionAffinityConfig{})
	if spec.SessionAffinity == corev1.ServiceAffinityClientIP && config.ClientIP != nil && config.ClientIP.TimeoutSeconds != nil {
		seconds := int(*config.ClientIP.TimeoutSeconds)
		c.invalid(specPath.Child("sessionAffinityConfig", "clientIP", "timeoutSeconds"), seconds, validation.IsInRange(seconds, 1, maxAffinitySeconds)...)
	}
}

func (c *checker) families(spec *corev1.ServiceSpec) {
	policy, policyPath := ptr.Deref(spec.IPFamilyPolicy, ""), specPath.Child("ipFamilyPolicy")
	oneOf(c, policyPath, policy, corev1.IPFamilyPolicySingleStack, corev1.IPFamilyPolicyPreferDualStack, corev1.IPFamilyPolicyRequireDualStack)
	if policy == corev1.IPFamilyPolicySingleStack && max(len(spec.IPFamilies), len(spec.ClusterIPs)) > 1 {
		c.invalid(policyPath, string(policy), "two families need PreferDualStack or RequireDualStack")
	}
	seen := map[corev1.IPFamily]bool{}
	for i, family := range spec.IPFamilies {
		path := specPath.Child("ipFamilies").Index(i)
		oneOf(c, path, family, corev1.IPv4Protocol, corev1.IPv6Protocol)
		distinct(c, path, family, seen)
	}
}

func (c *checker) clusterIPs(spec *corev1.ServiceSpec) {
	first := specPath.Child("clusterIP")
	if spec.ClusterIP != "" && len(spec.ClusterIPs) > 0 && spec.ClusterIP != spec.ClusterIPs[0] {
		c.invalid(first, spec.ClusterIP, "must be the first of clusterIPs")
	}
	texts, seen := clusterIPsOf(spec), map[corev1.IPFamily]bool{}
	for i, text := range texts {
		path := first
		if len(spec.ClusterIPs) > 0 {
			path = specPath.Child("clusterIPs").Index(i)
		}
		if text == corev1.ClusterIPNone && len(texts) == 1 {
			if typeHasNodePorts(spec) {
				c.invalid(path, text, "a NodePort or LoadBalancer Service cannot be headless")
			}
			continue
		}
		addr, family := c.ip(path, text), corev1.IPv4Protocol
		if addr.Is6() {
			family = corev1.IPv6Protocol
		}
		switch {
		case !addr.IsValid():
		case spec.Type == corev1.ServiceTypeExternalName:
			c.add(field.Forbidden(path, "an ExternalName Service has no ClusterIP"))
		case seen[family]:
			c.invalid(path, text, "give at most one address of each family")
		case i < len(spec.IPFamilies) && spec.IPFamilies[i] != family:
			c.invalid(path, text, fmt.Sprintf("must be of the family in ipFamilies[%d]", i))
		}
		seen[family] = true
	}
}

// clusterIPsOf returns those that the file gives, in either field.
func clusterIPsOf(spec *corev1.ServiceSpec) []string {
	if len(spec.ClusterIPs) == 0 && spec.ClusterIP != "" {
		return []string{spec.ClusterIP}
	}
	return spec.ClusterIPs
}

func needsNoProxy(spec *corev1.ServiceSpec) bool {
	clusterIPs := clusterIPsOf(spec)
	return spec.Type == corev1.ServiceTypeExternalName || len(clusterIPs) > 0 && clusterIPs[0] == corev1.ClusterIPNone
}

func (c *checker) servicePorts(spec *corev1.ServiceSpec) {
	if len(spec.Ports) == 0 && !needsNoProxy(spec) {
		c.add(field.Required(specPath.Child("ports"), "only a headless or ExternalName Service may have none"))
	}
	names, numbers, nodePorts := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for i, port := range spec.Ports {
		path, protocol := specPath.Child("ports").Index(i), cmp.Or(port.Protocol, corev1.ProtocolTCP)
		c.requirePortName(path, port.Name, len(spec.Ports))
		c.portIdentity(path, port.Name, protocol, names)
		c.portNumber(path.Child("port"), port.Port)
		distinct(c, path.Child("port"), fmt.Sprintf("%d/%s", port.Port, protocol), numbers)
		if port.NodePort == 0 {
			continue
		}
		c.portNumber(path.Child("nodePort"), port.NodePort)
		distinct(c, path.Child("nodePort"), fmt.Sprintf("%d/%s", port.NodePort, protocol), nodePorts)
		if spec.Type == "" || spec.Type == corev1.ServiceTypeClusterIP {
			c.add(field.Forbidden(path.Child("nodePort"), "it needs the type NodePort or LoadBalancer"))
		}
	}
}

func (c *checker) loadBalancer(service *corev1.Service) {
	spec := &service.Spec
	isBalancer := spec.Type == corev1.ServiceTypeLoadBalancer
	ranges := specPath.Child("loadBalancerSourceRanges")
	if len(spec.LoadBalancerSourceRanges) > 0 && !isBalancer {
		c.add(field.Forbidden(ranges, "it needs the type LoadBalancer"))
	}
	for i, text := range spec.LoadBalancerSourceRanges {
		c.cidr(ranges.Index(i), strings.TrimSpace(text))
	}
	if spec.AllocateLoadBalancerNodePorts != nil && !isBalancer {
		c.add(field.Forbidden(specPath.Child("allocateLoadBalancerNodePorts"), "it needs the type LoadBalancer"))
	}
	if spec.HealthCheckNodePort != 0 {
		path := specPath.Child("healthCheckNodePort")
		c.portNumber(path, spec.HealthCheckNodePort)
		if !isBalancer || spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal {
			c.add(field.Forbidden(path, "it needs the type LoadBalancer, and the externalTrafficPolicy Local"))
		}
	}
	path, requested := requestedAddresses(service)
	for _, text := range requested {
		c.ip(path, text)
	}
	for i, ingress := range service.Status.LoadBalancer.Ingress {
		path := field.NewPath("status", "loadBalancer", "ingress").Index(i)
		if ingress.IP != "" {
			c.ip(path.Child("ip"), ingress.IP)
		}
		oneOf(c, path.Child("ipMode"), ptr.Deref(ingress.IPMode, ""), corev1.LoadBalancerIPModeVIP, corev1.LoadBalancerIPModeProxy)
	}
}
