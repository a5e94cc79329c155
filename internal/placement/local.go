package placement

import "slices"

// AddLocal records that a host has turned out to be the head. It reports whether
// that can change the placement.
func (p *Plan) AddLocal(host int) bool {
	others := p.isLocal
	p.isLocal = func(h int) bool { return h == host || others(h) }
	return p.DependsOnHead()
}

// DependsOnHead reports whether any ranks must keep off the head's host.
func (p *Plan) DependsOnHead() bool {
	return slices.ContainsFunc(p.batches, func(b *batch) bool { return b.noLocal })
}
