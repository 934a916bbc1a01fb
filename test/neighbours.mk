.PHONY: test-neighbours

test-neighbours: ## Check network policies beside Calico's Felix, whose binary LAB_FELIX names
	@test -f "$$LAB_FELIX" -a -x "$$LAB_FELIX" || { echo "set LAB_FELIX to the path of Calico's calico-felix binary" >&2; exit 1; }
	LAB_FELIX=$$(realpath "$$LAB_FELIX") hack/lab.sh test $(TESTFLAGS) ./test/neighbours
