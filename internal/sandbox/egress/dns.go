package egress

import (
	"context"
	"errors"
	"net/netip"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	// maxAnswers keeps a reply within the 512 bytes that every resolver accepts.
	maxAnswers = 8
	// answerSeconds is short, since the host's resolver does not say how long its answer holds.
	answerSeconds = 5
)

// Answer returns the reply to a DNS query. It fails for a query that deserves no reply.
func (g *Gate) Answer(ctx context.Context, query []byte) ([]byte, error) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil {
		return nil, err
	}
	question, err := parser.Question()
	if err != nil {
		return nil, err
	}
	reply := dnsmessage.Message{
		Header: dnsmessage.Header{
			ID: header.ID, Response: true, Authoritative: true,
			RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
		},
		Questions: []dnsmessage.Question{question},
	}
	reply.Answers, err = g.records(ctx, question)
	if errors.Is(err, errRefused) {
		reply.RCode = dnsmessage.RCodeNameError
	} else if err != nil {
		reply.RCode = dnsmessage.RCodeServerFailure
	}
	return reply.Pack()
}

// records answers only the questions for addresses.
func (g *Gate) records(ctx context.Context, question dnsmessage.Question) (records []dnsmessage.Resource, _ error) {
	name, valid := parseName(question.Name.String())
	if !valid {
		return nil, errRefused
	}
	if question.Type != dnsmessage.TypeA && question.Type != dnsmessage.TypeAAAA {
		return nil, nil
	}
	addrs, err := g.resolve(ctx, name)
	header := dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: answerSeconds}
	for _, addr := range addrs {
		if addr.Is4() == (question.Type == dnsmessage.TypeA) && len(records) < maxAnswers {
			records = append(records, dnsmessage.Resource{Header: header, Body: record(addr)})
		}
	}
	return records, err
}

func record(addr netip.Addr) dnsmessage.ResourceBody {
	if addr.Is4() {
		return &dnsmessage.AResource{A: addr.As4()}
	}
	return &dnsmessage.AAAAResource{AAAA: addr.As16()}
}
