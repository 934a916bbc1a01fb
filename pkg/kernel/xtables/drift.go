package xtables

import (
	"errors"
	"slices"
)

// ensured is the outcome of the latest Ensure, for readers beside it. Nobody changes one.
type ensured struct {
	chains   []Chain
	spelling *listing
	err      error
}

// Drifted implements Rules.
func (k *Kernel) Drifted() ([]ChainID, error) {
	latest := k.ensured.Load()
	if latest == nil {
		return nil, errors.New("they have not been written yet")
	}
	if latest.err != nil {
		return nil, latest.err
	}
	present, err := k.backend.save()
	if err != nil {
		return nil, err
	}
	var drifted []ChainID
	for _, chain := range latest.chains {
		if !present.sameChain(chain.ChainID, latest.spelling) || placeJump(&edit{}, chain, present) {
			drifted = append(drifted, chain.ChainID)
		}
	}
	return drifted, nil
}

// sameChain reports whether a chain exists, and has the rules that it had in an earlier listing.
func (l *listing) sameChain(id ChainID, earlier *listing) bool {
	rules, exists := l.rules[id]
	return exists && slices.Equal(rules, earlier.rules[id])
}
