package watch

import (
	"testing"
	"testing/synctest"
)

func TestAMissingNodeIsReported(t *testing.T) {
	for _, hasNode := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			server := &apiServer{hasNode: hasNode, nodeEvents: make(chan string)}
			in := startInMemory(t, server, &relay{})
			<-in.listed
			if missing := in.nodeMissing.Load(); missing == hasNode {
				t.Errorf("the list has the Node: %t, and it is reported missing: %t", hasNode, missing)
			}
			for _, event := range []string{"ADDED", "DELETED"} {
				server.nodeEvents <- event
				synctest.Wait()
				if missing := in.nodeMissing.Load(); missing != (event == "DELETED") {
					t.Errorf("after %s, the Node is reported missing: %t", event, missing)
				}
			}
		})
	}
}
