import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Properties;
import java.util.Set;
import java.util.regex.Pattern;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DecoderFactory;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.processor.api.FixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorContext;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.Stores;
import org.apache.kafka.streams.state.WindowStore;

/** Kafka Streams, exactly once: the row rules, and dedup in an in-memory window store. */
public class Validator implements FixedKeyProcessor<byte[], byte[], byte[]> {
  private static final Duration WINDOW = Duration.ofMinutes(10);
  private static final Pattern SYMBOL = Pattern.compile("[A-Z0-9_]{1,20}");
  private static final Set<String> MARKETS = Set.of("spot", "usdm", "cm");
  private static final Set<String> SIDES = Set.of("buy", "sell");
  private static final byte[] SEEN = {1};

  private final GenericDatumReader<GenericRecord> reader;
  private final byte[] contract;
  private FixedKeyProcessorContext<byte[], byte[]> context;
  private WindowStore<byte[], byte[]> seen;
  private BinaryDecoder decoder;
  private GenericRecord tick;

  Validator(Schema schema, String contract) {
    this.reader = new GenericDatumReader<>(schema);
    this.contract = contract.getBytes();
  }

  @Override
  public void init(FixedKeyProcessorContext<byte[], byte[]> context) {
    this.context = context;
    this.seen = context.getStateStore("seen");
  }

  @Override
  public void process(FixedKeyRecord<byte[], byte[]> record) {
    byte[] value = record.value();
    try {
      decoder = DecoderFactory.get().binaryDecoder(value, 5, value.length - 5, decoder);
      tick = reader.read(tick, decoder);
    } catch (IOException | RuntimeException damaged) {
      return;
    }
    if (!valid()) {
      return;
    }
    // A resend has its twin's event time, so one exact look-up does, where a range scan would be slower.
    long time = (Long) tick.get("ts");
    byte[] key =
        ByteBuffer.allocate(record.key().length + 8).put(record.key()).putLong((Long) tick.get("trade_id")).array();
    if (seen.fetch(key, time) == null) {
      seen.put(key, SEEN, time);
      record.headers().add("tickgate.contract", contract);
      context.forward(record);
    }
  }

  private boolean valid() {
    double price = (Double) tick.get("price");
    double size = (Double) tick.get("size");
    Object side = tick.get("side");
    return MARKETS.contains(tick.get("market").toString())
        && SYMBOL.matcher(tick.get("symbol").toString()).matches()
        && Double.isFinite(price) && price > 0
        && Double.isFinite(size) && size > 0
        && (side == null || SIDES.contains(side.toString()))
        && Math.abs(price * 100 - Math.rint(price * 100)) < 1e-6;
  }

  public static void main(String[] args) throws IOException {
    String group = args[1];
    Schema schema = new Schema.Parser().parse(new File(args[4]));
    StreamsBuilder builder = new StreamsBuilder();
    builder.addStateStore(
        Stores.windowStoreBuilder(
            Stores.inMemoryWindowStore("seen", WINDOW, WINDOW, false), Serdes.ByteArray(), Serdes.ByteArray()));
    builder
        .stream(args[2], Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
        .processValues(() -> new Validator(schema, group), "seen")
        .to(args[3], Produced.with(Serdes.ByteArray(), Serdes.ByteArray()));

    Properties settings = new Properties();
    settings.put("bootstrap.servers", args[0]);
    settings.put("application.id", group);
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("state.dir", group + "-state");
    settings.put("producer.batch.size", "262144");
    KafkaStreams streams = new KafkaStreams(builder.build(), settings);
    Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
    streams.start();
  }
}
