package main

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/cluster/manifest"
)

const planStdin = "plan -f - --node node-1"

const shopPlan = `SERVICE    FRONTEND                 SCHEDULER   ENDPOINT          POD            NODE     WEIGHT   STATE   ACTIVE
shop/web   10.96.0.20:80/TCP        wlc         10.244.1.5:8080   web-1          node-1   3        ready   -
shop/web   10.96.0.20:80/TCP        wlc         10.244.2.6:8080   web-canary-1   node-2   1        ready   -
shop/web   192.168.0.11:30080/TCP   wlc         10.244.1.5:8080   web-1          node-1   3        ready   -
shop/web   192.168.0.11:30080/TCP   wlc         10.244.2.6:8080   web-canary-1   node-2   1        ready   -
`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestPlanHoweverSaved(t *testing.T) {
	shop := string(must(os.ReadFile("testdata/shop.yaml")))
	var objects []string
	for document := range strings.SplitSeq(shop, "---\n") {
		objects = append(objects, string(must(yaml.YAMLToJSON([]byte(document)))))
	}
	list := `{"apiVersion": "v1", "kind": "List", "items": [` + strings.Join(objects, ",") + `]}`
	untyped := strings.NewReplacer(`"apiVersion":"v1",`, "", `"kind":"Service",`, "").Replace(objects[1])
	for name, content := range map[string]string{
		"as it is":        shop,
		"CRLF and a BOM":  "\ufeff" + strings.ReplaceAll(shop, "\n", "\r\n"),
		"UTF-16":          must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(shop)),
		"empty documents": "---\n# Source: empty.yaml\n---\n" + shop + "---\n\n---",
		"twice":           shop + "---\n" + shop,
		"JSON objects":    strings.Join(objects, "\n"),
		"a JSON List":     "\ufeff" + list,
		"a YAML List":     string(must(yaml.JSONToYAML([]byte(list)))),
		"a ServiceList":   `{"apiVersion": "v1", "kind": "ServiceList", "items": [` + untyped + `]}` + objects[2] + objects[3],
		"Knative's":       shop + "---\n{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: web, namespace: shop}}",
	} {
		if diff := cmp.Diff(outcome{stdout: shopPlan}, run(t, content, planStdin), cmp.AllowUnexported(outcome{})); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
	run(t, shop, planStdin+" -o wide").want(t, 0, `NodePort +wlc +10.244.2.7:8080 +web-2 +node-2 +eu-1b +0 +excluded .* NotReady$`)
	wantSameAsYAML(t, shop, planStdin)
}

func TestPlanAppliesDefaultsAndReportsMistakes(t *testing.T) {
	service := func(metadata, spec string) string {
		return "---\n{apiVersion: v1, kind: Service, metadata: {" + metadata + "}, spec: {ports: [{port: 80}], " + spec + "}}\n"
	}
	withShop := planStdin + " -f testdata/shop.yaml"
	run(t, service("name: new", "type: LoadBalancer, ipFamilyPolicy: RequireDualStack")+service("name: headless", "clusterIP: None"), planStdin).want(t, 0,
		`^default/new +198.18.0.1:80/TCP +rr +<none> .* refused`, `^default/new +\[2001:db8::1\]:30000/TCP`, `3 ClusterIPs and NodePorts .* made up`, `no Node "node-1"`)
	run(t, service("name: typo, annotations: {ipvs-proxy/scheduler: least}", ""), withShop).want(t, 1,
		`^default/typo +InvalidAnnotation +The annotation ipvs-proxy/scheduler: "least" is ignored: use one of`, `^shop/web .* ready`)
	run(t, service("name: unquoted, annotations: {ipvs-proxy/max-connections: 100}", ""), withShop).want(t, 1,
		`standard input, document 1: "unquoted": .* need quotes`, `^shop/web .* ready`)
	run(t, "just: text", withShop).want(t, 1, `document 1: it is not a Kubernetes object`, `^shop/web .* ready`)
	run(t, service("name: a", "")+"---\nkind: [", planStdin).want(t, 2, `standard input, document 2: .* correct its syntax`)
	run(t, strings.Repeat("#", manifest.MaxSize+1), planStdin).want(t, 2, `standard input is larger than 32 MiB`)
	run(t, "{apiVersion: v1, kind: List, items: []}", planStdin+" -o json").want(t, 0, `"items": \[\]`)
}

func TestTextFromTheClusterCannotControlATerminal(t *testing.T) {
	shop := strings.Replace(string(must(os.ReadFile("testdata/shop.yaml"))), "name: web-1", `name: "a\e[2J\u009b\u202e\x7f\nb\U000e0001"`, 1)
	run(t, shop, planStdin).want(t, 0, `a\\u001b\[2J\\u009b\\u202e\\u007f\\u000ab`)
	if got := wantSameAsYAML(t, shop, planStdin); !strings.Contains(got, `"a\u001b[2J\u009b\u202e\u007f\nb\udb40\udc01"`) {
		t.Errorf("JSON lost the name: %s", got)
	}
}

func TestAnEndlessPodNameIsCut(t *testing.T) {
	shop := strings.Replace(string(must(os.ReadFile("testdata/shop.yaml"))), "name: web-1", "name: "+strings.Repeat("x", 100_000), 1)
	run(t, shop, planStdin).want(t, 0, ` x{253} `)
}
