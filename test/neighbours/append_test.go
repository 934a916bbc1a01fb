//go:build lab

package neighbours

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// period is how often both programs check their rules in the test of Append mode.
const period = 5 * time.Second

func TestFelixInAppendMode(t *testing.T) {
	c := startCluster(t, []string{"--ipvs-sync-period=" + period.String()},
		"FELIX_CHAININSERTMODE=Append", fmt.Sprint("FELIX_IPTABLESREFRESHINTERVAL=", period.Seconds()))
	// As Docker leaves it. The proxy then wants the last place too.
	for _, n := range c.Nodes() {
		for _, family := range lab.Families {
			n.Restore(t, family, "*filter", ":FORWARD DROP [0:0]", "COMMIT")
		}
	}
	// The proxy is then the later to start on one node, and Felix on the other.
	c.A.Proxy().Restart(t)
	// A proxy may leave out its jumps while no Service needs them.
	createService(t, c.guarded.near, localPolicy, lab.EveryFrontend)
	c.Sync(t)

	t.Run("OrderSettles", c.verifyOrderSettles)
	c.verifyPolicies(t)
}

// verifyOrderSettles wants three periods in which no built-in chain changes.
func (c *cluster) verifyOrderSettles(t *testing.T) {
	start := time.Now()
	last, since := c.order(t), start
	for time.Since(since) < 3*period {
		time.Sleep(period / 3)
		now := c.order(t)
		if diff := cmp.Diff(last, now); diff != "" {
			if time.Since(start) > 3*period {
				t.Errorf("the jumps still move after %v (-before +after):\n%s", time.Since(start).Round(time.Second), diff)
				break
			}
			last, since = now, time.Now()
		}
	}
	t.Logf("the built-in chains of %s:\n%s", c.A, strings.Join(builtInChains(t, c.A, lab.IPv4), "\n"))
}

// order describes the built-in chains of both nodes. It includes Felix's count
// of repairs, since a move and its undoing may both fall between two looks.
func (c *cluster) order(t *testing.T) map[string][]string {
	order := map[string][]string{}
	for _, n := range c.Nodes() {
		for _, family := range lab.Families {
			order[fmt.Sprint(n, " ", family)] = builtInChains(t, n, family)
		}
		repairs := strings.Count(c.felix[n].Log(), "Detected out-of-sync inserts")
		order[n.Name] = []string{fmt.Sprint("Felix has moved its jumps ", repairs, " times")}
	}
	return order
}

var builtIn = regexp.MustCompile(`(?m)^(\*|-A (PREROUTING|INPUT|FORWARD|OUTPUT|POSTROUTING) ).*`)

func builtInChains(t *testing.T, n *lab.Node, family lab.Family) []string {
	t.Helper()
	return builtIn.FindAllString(n.Rules(t, family), -1)
}
