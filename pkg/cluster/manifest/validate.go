package manifest

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	netutils "k8s.io/utils/net"
)

// checker collects the mistakes in the fields that the proxy reads of one object.
type checker struct {
	mistakes field.ErrorList
}

func (c *checker) add(mistakes ...*field.Error) { c.mistakes = append(c.mistakes, mistakes...) }

// invalid takes the answer of one of apimachinery's validators.
func (c *checker) invalid(path *field.Path, value any, complaints ...string) {
	for _, complaint := range complaints {
		c.add(field.Invalid(path, value, complaint))
	}
}

func (c *checker) metadata(meta *metav1.ObjectMeta, name apivalidation.ValidateNameFunc) {
	c.add(apivalidation.ValidateObjectMeta(meta, true, name, field.NewPath("metadata"))...)
}

// oneOf also passes an empty value, which stands for the default.
func oneOf[Value ~string](c *checker, path *field.Path, value Value, allowed ...Value) {
	if value != "" && !slices.Contains(allowed, value) {
		c.add(field.NotSupported(path, string(value), allowed))
	}
}

// distinct fails for a value that it has been given before.
func distinct[Value comparable](c *checker, path *field.Path, value Value, seen map[Value]bool) {
	if seen[value] {
		c.add(field.Duplicate(path, value))
	}
	seen[value] = true
}

// ip returns the address if it is valid. Leading zeros pass, since clusters still hold such objects.
func (c *checker) ip(path *field.Path, text string) netip.Addr {
	c.add(validation.IsValidIPForLegacyField(path, text, false, nil)...)
	return addrOf(text)
}

// reachableIP is for an address that other nodes send packets to.
func (c *checker) reachableIP(path *field.Path, text string) netip.Addr {
	addr := c.ip(path, text)
	if addr.IsValid() && !addr.IsGlobalUnicast() {
		c.invalid(path, text, "must not be an unspecified, loopback, link-local or multicast address")
	}
	return addr
}

func addrOf(text string) netip.Addr {
	addr, _ := netip.AddrFromSlice(netutils.ParseIPSloppy(text))
	return addr.Unmap()
}

func (c *checker) cidr(path *field.Path, text string) {
	c.add(validation.IsValidCIDRForLegacyField(path, text, false, nil)...)
}

func (c *checker) portNumber(path *field.Path, number int32) {
	c.invalid(path, number, validation.IsValidPortNum(int(number))...)
}

// portIdentity checks what matches a Service's port with its endpoints'.
func (c *checker) portIdentity(port *field.Path, name string, protocol corev1.Protocol, names map[string]bool) {
	if name != "" {
		c.invalid(port.Child("name"), name, validation.IsDNS1123Label(name)...)
	}
	distinct(c, port.Child("name"), name, names)
	oneOf(c, port.Child("protocol"), protocol, corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP)
}

func (c *checker) requirePortName(port *field.Path, name string, ports int) {
	if name == "" && ports > 1 {
		c.add(field.Required(port.Child("name"), "each of several ports needs a name"))
	}
}

func (c *checker) nodeName(path *field.Path, name *string) {
	if name != nil {
		c.invalid(path, *name, validation.IsDNS1123Subdomain(*name)...)
	}
}

func validateNode(node *corev1.Node) field.ErrorList {
	var c checker
	c.metadata(&node.ObjectMeta, apivalidation.NameIsDNSSubdomain)
	if node.Spec.PodCIDR != "" {
		c.cidr(field.NewPath("spec", "podCIDR"), node.Spec.PodCIDR)
	}
	for i, text := range node.Spec.PodCIDRs {
		c.cidr(field.NewPath("spec", "podCIDRs").Index(i), text)
	}
	for i, address := range node.Status.Addresses {
		path := field.NewPath("status", "addresses").Index(i)
		switch address.Type {
		case "":
			c.add(field.Required(path.Child("type"), "give InternalIP, for example"))
		case corev1.NodeInternalIP, corev1.NodeExternalIP:
			c.ip(path.Child("address"), address.Address)
		}
		oneOf(&c, path.Child("type"), address.Type,
			corev1.NodeInternalIP, corev1.NodeExternalIP, corev1.NodeHostName, corev1.NodeInternalDNS, corev1.NodeExternalDNS)
	}
	return c.mistakes
}
