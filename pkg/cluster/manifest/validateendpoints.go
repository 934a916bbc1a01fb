package manifest

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// maxEndpoints is the most that a slice may have, and the most that a cluster mirrors of one subset.
const maxEndpoints = 1000

func validateSlice(slice *discoveryv1.EndpointSlice) field.ErrorList {
	var c checker
	c.metadata(&slice.ObjectMeta, apivalidation.NameIsDNSSubdomain)
	addressType := field.NewPath("addressType")
	if slice.AddressType == "" {
		c.add(field.Required(addressType, "give IPv4 or IPv6"))
	}
	oneOf(&c, addressType, slice.AddressType, discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6, discoveryv1.AddressTypeFQDN)
	names := map[string]bool{}
	for i, port := range slice.Ports {
		path := field.NewPath("ports").Index(i)
		c.portIdentity(path, ptr.Deref(port.Name, ""), ptr.Deref(port.Protocol, ""), names)
		if port.Port != nil {
			c.portNumber(path.Child("port"), *port.Port)
		}
	}
	endpoints := field.NewPath("endpoints")
	if len(slice.Endpoints) > maxEndpoints {
		c.add(field.TooMany(endpoints, len(slice.Endpoints), maxEndpoints))
	}
	for i := range slice.Endpoints {
		c.endpoint(endpoints.Index(i), &slice.Endpoints[i], slice.AddressType)
	}
	return c.mistakes
}

func (c *checker) endpoint(path *field.Path, endpoint *discoveryv1.Endpoint, addressType discoveryv1.AddressType) {
	addresses := path.Child("addresses")
	if len(endpoint.Addresses) == 0 {
		c.add(field.Required(addresses, "give one address"))
	}
	if holdsIPs(addressType) {
		for i, text := range endpoint.Addresses {
			if addr := c.reachableIP(addresses.Index(i), text); addr.IsValid() && addressTypeOf(addr) != addressType {
				c.invalid(addresses.Index(i), text, "must be of the slice's addressType, "+string(addressType))
			}
		}
	}
	c.nodeName(path.Child("nodeName"), endpoint.NodeName)
	if endpoint.Hints == nil {
		return
	}
	for i, node := range endpoint.Hints.ForNodes {
		c.nodeName(path.Child("hints", "forNodes").Index(i).Child("name"), &node.Name)
	}
	for i, zone := range endpoint.Hints.ForZones {
		c.invalid(path.Child("hints", "forZones").Index(i).Child("name"), zone.Name, content.IsLabelValue(zone.Name)...)
	}
}

func validateEndpoints(endpoints *legacyEndpoints) field.ErrorList {
	var c checker
	c.metadata(&endpoints.ObjectMeta, apivalidation.NameIsDNSSubdomain)
	for i, subset := range endpoints.Subsets {
		path := field.NewPath("subsets").Index(i)
		if len(subset.Addresses)+len(subset.NotReadyAddresses) == 0 {
			c.add(field.Required(path, "give addresses or notReadyAddresses"))
		}
		c.legacyAddresses(path.Child("addresses"), subset.Addresses)
		c.legacyAddresses(path.Child("notReadyAddresses"), subset.NotReadyAddresses)
		names := map[string]bool{}
		for j, port := range subset.Ports {
			portPath := path.Child("ports").Index(j)
			c.requirePortName(portPath, port.Name, len(subset.Ports))
			c.portIdentity(portPath, port.Name, port.Protocol, names)
			c.portNumber(portPath.Child("port"), port.Port)
		}
	}
	return c.mistakes
}

func (c *checker) legacyAddresses(path *field.Path, addresses []corev1.EndpointAddress) {
	for i, address := range addresses {
		c.reachableIP(path.Index(i).Child("ip"), address.IP)
		c.nodeName(path.Index(i).Child("nodeName"), address.NodeName)
	}
}
