package inspect

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/plan"
)

// Question asks what happens to a client's connection.
type Question struct {
	// Either Frontend or Service is set.
	Frontend model.Frontend
	Service  model.ServiceName
	// Either Source or Class is set.
	Source netip.Addr
	Class  plan.Class
}

// ParseQuestion reads the words of "explain TARGET --from SOURCE", in a namespace that may be empty.
func ParseQuestion(target, namespace, from string) (q Question, err error) {
	switch q.Class = plan.Class(strings.ToLower(strings.TrimSpace(from))); q.Class {
	case plan.FromPod, plan.FromNode, plan.FromOutside:
	default:
		if q.Source, err = netip.ParseAddr(string(q.Class)); err != nil {
			return Question{}, fmt.Errorf("--from: %+q is not a source: give an IP address, or pod, node or outside", from)
		}
		q.Source, q.Class = q.Source.Unmap().WithZone(""), ""
	}
	// No name of a Service or a namespace has these.
	if !strings.ContainsAny(target, ":.") {
		q.Service, err = ParseServiceName(target, namespace)
		return q, err
	}
	address, protocol, _ := strings.Cut(strings.TrimSpace(target), "/")
	to, err := netip.ParseAddrPort(address)
	if err != nil || to.Port() == 0 {
		return Question{}, fmt.Errorf("%+q is not a frontend: write it like 10.96.0.10:53/udp or [fd00::a]:443, or give NAMESPACE/NAME", target)
	}
	q.Frontend = model.Frontend{Addr: to.Addr().Unmap().WithZone(""), Port: to.Port()}
	for _, known := range model.Protocols() {
		if strings.EqualFold(cmp.Or(protocol, "tcp"), known.String()) {
			q.Frontend.Protocol = known
		}
	}
	switch {
	case q.Frontend.Protocol == 0:
		return Question{}, fmt.Errorf("%+q is not a protocol: use tcp, udp or sctp", protocol)
	case q.Source.IsValid() && model.FamilyOf(q.Source) != model.FamilyOf(q.Frontend.Addr):
		return Question{}, fmt.Errorf("--from: %v cannot dial %v: give a source of the same IP family", q.Source, q.Frontend.Addr)
	}
	return q, nil
}

// ParseServiceName reads NAMESPACE/NAME, or a NAME in a namespace. If that is empty too, it is "default".
func ParseServiceName(text, namespace string) (model.ServiceName, error) {
	name := model.ServiceName{Namespace: cmp.Or(namespace, "default"), Name: strings.TrimSpace(text)}
	if before, after, found := strings.Cut(name.Name, "/"); found {
		name = model.ServiceName{Namespace: before, Name: after}
	}
	switch {
	case name.Namespace == "" || name.Name == "" || strings.Contains(name.Name, "/"):
		return name, fmt.Errorf("%+q is not a Service: give NAMESPACE/NAME", text)
	case namespace != "" && namespace != name.Namespace:
		return name, fmt.Errorf("%+q is not in the namespace %+q: drop --namespace, or give the name alone", text, namespace)
	}
	return name, nil
}
