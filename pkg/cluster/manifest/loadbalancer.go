package manifest

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// addressAnnotations are what MetalLB, Cilium and kube-vip take in place of spec.loadBalancerIP.
var addressAnnotations = []string{
	"metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs", "lbipam.cilium.io/ips", "kube-vip.io/loadbalancerIPs",
}

// requestedAddresses returns those that a new Service asks its load balancer for, and where it asks.
// For any other Service, the status is the answer.
func requestedAddresses(service *corev1.Service) (path *field.Path, texts []string) {
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer || isStored(service) || len(service.Status.LoadBalancer.Ingress) > 0 {
		return nil, nil
	}
	path, list := specPath.Child("loadBalancerIP"), service.Spec.LoadBalancerIP
	for _, key := range addressAnnotations {
		if service.Annotations[key] != "" {
			path, list = field.NewPath("metadata", "annotations").Key(key), service.Annotations[key]
			break
		}
	}
	for text := range strings.SplitSeq(list, ",") {
		// An unspecified address asks kube-vip for any that DHCP gives.
		if text = strings.TrimSpace(text); text != "" && !addrOf(text).IsUnspecified() {
			texts = append(texts, text)
		}
	}
	return path, texts
}

// grantAddresses does the work of a load balancer that gives each Service what it asks for.
func grantAddresses(service *corev1.Service, notes *Notes) {
	status := &service.Status.LoadBalancer
	_, requested := requestedAddresses(service)
	for _, text := range requested {
		status.Ingress = append(status.Ingress, corev1.LoadBalancerIngress{IP: text})
		notes.Add("The load balancer is assumed to grant the address that is asked for", fmt.Sprintf("%s for %v", text, nameOf(service)))
	}
	if service.Spec.Type == corev1.ServiceTypeLoadBalancer && len(status.Ingress) == 0 {
		notes.Add("A LoadBalancer Service has no address yet, so it is planned without one", nameOf(service).String())
	}
}
