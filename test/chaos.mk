.PHONY: chaos test-slow

# kube-proxy's run is for comparison: its losses fail nothing.
chaos: ## Count connections lost to rollouts, kills and API outages, beside kube-proxy's
	LAB_PROXY=ipvs-proxy hack/lab.sh run ./test/chaos
	-LAB_PROXY=kube-proxy-ipvs hack/lab.sh run ./test/chaos

test-slow: ## Run the end-to-end tests of very large Services and of going back
	hack/lab.sh test $(TESTFLAGS) ./test/slow
