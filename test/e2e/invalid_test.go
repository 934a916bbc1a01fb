//go:build lab

package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestUnusableAddressIsReportedAndTheRestIsServed(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	pod := c.B.Pods[0]
	// The API server lets a load balancer's controller write this.
	svc := lab.CreateService(t, lab.Ready(pod), lab.LoadBalancer, func(s *corev1.Service) {
		s.Status.LoadBalancer.Ingress = append(s.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: "127.0.0.1"})
	})
	if note := svc.ExpectWarning(t, "InvalidService").Note; !strings.Contains(note, `load-balancer IP "127.0.0.1"`) {
		t.Errorf("the Event does not name the value: %s", note)
	}
	c.Sync(t)
	lab.Verify(t,
		lab.From(c.A.Client).To(svc.ClusterIP()).Reaches(pod).Probes(1),
		lab.From(c.A).To(lab.Loopback.Port(uint16(svc.Spec.Ports[0].Port))).IsRefused())
}
