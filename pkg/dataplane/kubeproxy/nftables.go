package kubeproxy

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/google/nftables"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// TableName is the table that holds all of nftables mode, in each family.
const TableName = "kube-proxy"

func table(family model.Family) *nftables.Table {
	if family == model.IPv6 {
		return &nftables.Table{Name: TableName, Family: nftables.TableFamilyIPv6}
	}
	return &nftables.Table{Name: TableName, Family: nftables.TableFamilyIPv4}
}

// HasTable reports whether nftables mode's table exists.
func HasTable(family model.Family) (bool, error) {
	tables, err := bounded.Run(func() ([]*nftables.Table, error) { return new(nftables.Conn).ListTablesOfFamily(table(family).Family) })
	// The kernel's answer if it has no nftables.
	if errors.Is(err, syscall.EINVAL) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("listing nftables tables: %w", err)
	}
	return slices.ContainsFunc(tables, func(t *nftables.Table) bool { return t.Name == TableName }), nil
}

// DeleteTable deletes nftables mode's table, if it exists.
func DeleteTable(family model.Family) error {
	if found, err := HasTable(family); !found {
		return err
	}
	_, err := bounded.Run(func() (struct{}, error) {
		var conn nftables.Conn
		conn.DelTable(table(family))
		return struct{}{}, conn.Flush()
	})
	if err != nil {
		return fmt.Errorf("deleting the %v nftables table %s: %w", family, TableName, err)
	}
	return nil
}
